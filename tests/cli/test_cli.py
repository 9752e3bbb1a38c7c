"""The command."""

import re

import numpy as np
import pytest
from support import assert_close, coulomb, gaps, particles

import kernelgen as kg
from kernelgen.cli.main import main


def test_devices_and_show(command):
    assert " cpu " in command("devices")[1]
    status, code, _ = command(
        "show",
        "exp(-r)/r",
        "--dim",
        "3",
        "--language",
        "cuda",
        "--device",
        "gpu",
        "--dtype",
        "float32",
    )
    assert (status, "__shared__ float" in code, "double" in code) == (0, True, False)


def test_the_command_prints_the_packages_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"kernelgen {kg.__version__}\n"
    assert re.fullmatch(r"\d+\.\d+\.\d+\S*", kg.__version__)


def test_sum_reads_and_writes_both_formats(command, random):
    x, y, q = particles(random)
    np.savetxt("charges.csv", np.column_stack([y, q]), delimiter=",", header="x,y,z,q")
    np.save("grid.npy", x)
    status, printed, _ = command("sum", "charges.csv", "--kernel", "laplace")
    assert (status, printed.split()[0]) == (0, "u")
    assert_close(np.array(printed.split()[1:], float), coulomb(y, y, q))

    wave = ["sum", "charges.csv", "--kernel", "helmholtz", "--targets", "grid.npy", "-p", "k=2.5"]
    assert command(*wave, "-o", "out.npy") == command(*wave, "-o", "out.csv") == (0, "", "")
    r = gaps(x, y)[1]
    assert_close(np.load("out.npy"), np.exp(2.5j * r) / (4 * np.pi * r) @ q)
    assert (np.loadtxt("out.csv", delimiter=",", skiprows=1) @ [1, 1j] == np.load("out.npy")).all()


@pytest.mark.usefixtures("deep_trees")
def test_sum_to_a_tolerance_with_the_gradient(command, random, launches):
    x, y, q = particles(random, 300, 400, dim=2)
    np.save("charges.npy", np.column_stack([y, q]))
    np.save("grid.npy", x)
    fast = ["sum", "charges.npy", "--targets", "grid.npy", "--tolerance", "1e-6"]
    status, printed, _ = command(*fast, "--kernel", "1/r", "--gradient")
    header, *rows = printed.split()
    assert (status, header) == (0, "u,gradient0,gradient1")
    assert "ProductsSpec" in {seen.kernel for seen in launches}
    table, (d, r) = np.loadtxt(rows, delimiter=","), gaps(x, y)
    assert_close(table[:, 0], 1 / r @ q, 1e-6)
    assert_close(table[:, 1:], -np.einsum("ija,ij,j->ia", d, r**-3, q), 1e-6)

    status, _, remark = command(*fast, "--kernel", "exp(-r*x0)")
    assert (status, remark.count("\n")) == (0, 1)
    assert remark.startswith("kernelgen: FMM: all pairs are summed directly")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["sum", "missing.csv"], "cannot read missing.csv"),
        (["sum", "a.csv", "--kernel", "laplase"], "unknown kernel"),
        (["sum", "a.csv", "--kernel", "gaussian"], "no value for sigma; add -p sigma=VALUE"),
        (["sum", "a.csv", "-p", "k"], "k=2.5"),
        (["sum", "a.csv", "-o", "a.csv"], "also an input"),
        (["sum", "a.csv", "-o", "nowhere/u.csv"], "folder that exists"),
        (["sum", "a.csv", "--tolerance", "1e-15"], "tolerance must be from"),
        (["sum", "pickled.npy"], "pickle"),
        (["show", "exp(r"], "cannot read the formula"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(command, arguments, message, tmp_path):
    (tmp_path / "a.csv").write_text("x,y,q\n0,0,1\n")
    np.save("pickled.npy", np.array([{}], object))
    status, printed, error = command(*arguments)
    assert (status, printed, error.count("\n")) == (2, "", 1)
    assert message in error
