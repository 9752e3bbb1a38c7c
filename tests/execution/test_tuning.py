"""The search for schedules, its records, and the count of the work."""

import json
import math
import shutil
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.linalg
from support import CPU, ROOT, assert_close, coulomb, particles, run_python

import kernelgen as kg
from kernelgen.cli.main import main
from kernelgen.codegen import compiler, records
from kernelgen.execution.inspection.walks import outline, principal
from kernelgen.runtime.backend import Backend
from kernelgen.transforms import Device, Schedule
from kernelgen.transforms.tuning.defaults import SizeClass
from kernelgen.transforms.tuning.search import neighbours, search


@pytest.fixture(autouse=True)
def own_records(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELGEN_CACHE_DIR", str(tmp_path))
    yield
    compiler.tuned_code.cache_clear()


def test_the_search_climbs_and_passes_over_what_fails(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def prepare(schedule):
        if schedule.repeat == 8:
            raise kg.VerificationError("fast, and wrong")
        if schedule.unroll == 4:
            raise RuntimeError("does not build")
        return lambda: clock.append(clock.pop() + 0.1 / (schedule.repeat * schedule.unroll))

    around = partial(
        neighbours, device=Device.typical("cpu"), knobs=["repeat", "unroll"], real_bytes=4
    )
    report = search(Schedule(), around, prepare, 1e9, budget=60, progress=False)
    assert report.best == Schedule(repeat=4, unroll=2)
    assert {trial.problem for trial in report.trials} == {"", "wrong result", "did not build"}
    assert repr(report).splitlines()[1].split() == ["4", "2", "12.5", "80", "best"]
    assert search(Schedule(), around, prepare, 1, budget=0, progress=False).best == Schedule()


@pytest.mark.slow
def test_a_record_serves_later_calls_and_processes(device, random, tmp_path):
    x, y, q = particles(random, 2000, 2000)
    operator = kg.P2P(kg.laplace(3), device=device)
    report = operator.tune(x, y, q, budget=6, progress=False)
    assert not any(trial.problem for trial in report.trials)
    (path,) = (tmp_path / "tuning").iterdir()
    record = json.loads(path.read_text())
    assert (record["version"], Schedule(**record["schedule"])) == (1, report.best)

    record["schedule"] = vars(replace(report.best, block=24))
    path.write_text(json.dumps(record))
    compiler.tuned_code.cache_clear()
    assert_close(operator(x, y, q), coulomb(x, y, q))
    language, name = ("opencl", CPU) if device == CPU else (device.language, device.id)
    assert "24 *" in operator.source(language, x, y, q)
    assert "24 *" not in operator.source(language, x, y, q, dtype="float32")
    assert "24 *" in run_python(f"""
import numpy as np, kernelgen as kg
x = np.zeros((2001, 3))
print(kg.P2P(kg.laplace(3), device="{name}").source("{language}", x, x, x[:, 0]))""")

    path.write_text(json.dumps(record)[:-20])
    compiler.tuned_code.cache_clear()
    with pytest.warns(UserWarning, match="is not used"):
        assert_close(operator(x, y, q), coulomb(x, y, q))


def test_records_of_version_1_are_still_found(tmp_path):
    """If this fails, a spec's text has changed, and stored records need a migration."""
    shutil.copytree(ROOT / "tests" / "records_v1", tmp_path / "tuning")
    operators = [
        kg.P2P(kg.laplace(3)),
        kg.QBX(kg.helmholtz(2), 4),
        kg.NearField(kg.gaussian(3), 1),
        kg.EscapeTime("z**2 + c"),
        kg.Contraction("ij,ej->ei"),
    ]
    for operator in operators:
        spec = principal(outline(operator._inspected((), {}, None)[1]))[0].spec
        assert records.load(spec, SizeClass(), "a device; a driver") == Schedule(lanes=4, block=32)


@pytest.mark.parametrize(
    "operator",
    [
        kg.EscapeTime("z**2 + c"),
        kg.NearField(kg.laplace(3), 0.1),
        kg.QBX(kg.laplace(2), 2),
        kg.Contraction("ij,ej->ei"),
        kg.linalg.Gemm(),
        kg.Convolution("exp(-x**2)"),
    ],
    ids=lambda operator: type(operator).__name__,
)
def test_every_operator_tunes_and_counts(operator):
    arguments, keywords = operator._example()
    assert math.isfinite(
        operator.tune(*arguments, **keywords, budget=0, progress=False).trials[0].seconds
    )
    assert operator.cost().operations > 0


@pytest.mark.slow
def test_a_record_of_expm_serves_all_its_products(random, tmp_path, monkeypatch):
    a, operator = random.standard_normal((5, 4, 4)), kg.linalg.Expm()
    operator.tune(a, budget=0, progress=False)
    (path,) = (tmp_path / "tuning").iterdir()
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"schedule": {"block": 24}}))
    sources, run = set(), Backend.run
    monkeypatch.setattr(Backend, "run", lambda *args: (sources.add(args[1].source), run(*args)))
    assert_close(kg.linalg.expm(a), scipy.linalg.expm(a))
    assert ["24 *" in source for source in sources if "combine" in source] == [True] * 4
    assert operator.source("opencl", a).count("24 *") == "".join(sources).count("24 *")
    # Five products for the polynomial, and one squaring.
    assert 6 * 5 * 2 * 5**3 < operator.cost(np.zeros((5, 5, 5))).operations < 12 * 5 * 2 * 5**3


def test_the_command_prints_a_table(capsys, tmp_path):
    assert (
        main(["tune", "exp(-k*r)", "--dim", "2", "-p", "k=2", "--points", "500", "--budget", "0"])
        == 0
    )
    assert "best, default" in capsys.readouterr().out
    assert len(list((tmp_path / "tuning").iterdir())) == 1


def test_the_cost_of_a_sum():
    x, y, q = np.zeros((100, 3)), np.zeros((70, 3)), np.zeros(70)
    cost = kg.P2P(kg.laplace(3)).cost(x, y, q)
    # Three differences, r^2 in five, the root, and the strength's product and sum; then the scale.
    assert cost.operations == 11 * 7000 + 100
    assert cost.functions == {"rsqrt": 7000}
    assert cost.bytes == 8 * (300 + 210 + 70 + 100)
    assert cost.bytes_accessed == 8 * (300 + 4 * 7000 + 100)


def test_inspection_takes_a_call_as_the_operator_does():
    op, (x, y, q) = kg.P2P(kg.laplace(3)), particles(np.random.default_rng(0))
    assert op.cost(targets=x, sources=y, strengths=q, progress=False) == op.cost(x, y, q)
    assert op.cost(strengths_each=[None]).operations < op.cost().operations
    assert "combine" in kg.linalg.Expm().source("opencl", np.zeros((0, 3, 3)))
    with pytest.raises(kg.InputError, match="must be a dict"):
        op.cost(parameters=3)
