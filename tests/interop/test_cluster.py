"""Sums and views on a real cluster of two worker processes."""

import os
import signal

import numpy as np
import pytest
from support import assert_close, coulomb, local_cluster, particles

import kernelgen as kg
from kernelgen.cli.main import main

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.mark.slow
def test_a_cluster_agrees_with_one_machine(client, random):
    x, y, q = particles(random, 333, 333)
    without_self = kg.P2P(kg.Kernel("exp(-r)", 3), exclude_self=True)
    assert_close(without_self(tuple(y.T), y, q, client=client), without_self(y, y, q))
    qbx, centers = kg.QBX(kg.Kernel("1/r", 3), 3), x + 2.1
    assert_close(
        qbx(x + 2, y, q, centers=centers, client=client), qbx(x + 2, y, q, centers=centers)
    )
    with pytest.raises(kg.InputError, match="diverges"):
        qbx(x + 2, y, q, centers=y, client=client)
    f, view = kg.EscapeTime("z**2 + c"), kg.View(-0.5, 3, (37, 50))
    assert (f(view, 99, client=client) == f(view, 99)).all()
    deep = kg.View(1j, "1e-400", (9, 5), rotation=10)
    assert (f(deep, 2000, client=client) == f(deep, 2000)).all()
    assert without_self(x[:0], y, q, client=client).shape == (0,)


@pytest.mark.slow
def test_the_commands_take_a_scheduler(client, random, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, y, q = particles(random)
    np.save("charges.npy", np.column_stack([y, q]))
    scheduler = ["--scheduler", client.scheduler.address]
    assert main(["sum", "charges.npy", "-o", "u.npy", *scheduler]) == 0
    assert_close(np.load("u.npy"), coulomb(y, y, q))
    assert main(["fractal", "z**2 + c", "--size", "50x37", "-o", "far.npy", *scheduler]) == 0
    assert main(["fractal", "z**2 + c", "--size", "50x37", "-o", "here.npy"]) == 0
    assert (np.load("far.npy") == np.load("here.npy")).all()


@pytest.mark.slow
def test_a_worker_may_be_lost_midway(client, random):
    class DiesOnItsSecondPiece(distributed.WorkerPlugin):
        pieces = 0

        def setup(self, worker):
            self.is_doomed = os.getpid() == doomed

        def transition(self, key, start, finish, **details):
            self.pieces += finish == "executing"
            if self.is_doomed and self.pieces == 2:
                os.kill(doomed, signal.SIGKILL)

    doomed = min(client.run(os.getpid).values())
    client.register_plugin(DiesOnItsSecondPiece())
    x, y, q = particles(random, 4000, 300)
    assert_close(kg.P2P(kg.laplace(3))(x, y, q, client=client), coulomb(x, y, q))
    assert doomed not in client.run(os.getpid).values()
