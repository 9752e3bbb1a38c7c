"""Every kind and layout of array goes in, and the same kind comes out."""

import pickle

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from support import assert_close, coulomb, particles

import kernelgen as kg

LAPLACE = kg.P2P(kg.laplace(3))


def misaligned(a):
    return np.frombuffer(b"?" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        misaligned,
        lambda a: a.astype(">f8"),
        lambda a: np.repeat(a, 2, axis=0)[::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: tuple(a.T) if a.ndim == 2 else a,
        lambda a: np.array([*a.T, None], object)[:3] if a.ndim == 2 else a,
    ],
)
def test_host_layouts(form, random):
    data = particles(random)
    before = [array.copy() for array in data]
    assert_close(LAPLACE(*map(form, data)), coulomb(*before))
    assert all(map(np.array_equal, data, before))


def test_precision_follows_the_arrays(random):
    x, y, q = particles(random, dtype=np.float32)
    assert LAPLACE(x, y, np.arange(150)).dtype == np.float32
    assert LAPLACE(x, y, q.astype(float)).dtype == np.float64
    assert LAPLACE([[0, 0, 0]], [[1, 0, 0]], [1]).dtype == np.float64
    assert kg.P2P(kg.laplace(3), dtype="float32")(x.astype(float), y, q).dtype == np.float32
    with pytest.raises(kg.InputError, match="float32 or float64"):
        kg.P2P(kg.laplace(3), dtype=int)


def test_out_is_overwritten_and_checked(random):
    x, y, q = particles(random, 150, 150)
    strided = np.full((150, 2), np.nan)
    for out in (np.full(150, np.nan), strided[:, 0]):
        assert LAPLACE(x, y, q, out=out) is out
        assert_close(out, coulomb(x, y, q))
    assert np.isnan(strided[:, 1]).all()
    assert not LAPLACE(x, y[:0], q[:0], out=out).any()
    for out, message in [
        (q, "overlaps strengths"),
        (x[:, 1], "overlaps targets"),
        (np.empty(3), "shape"),
        (np.empty(150, np.float32), "float32"),
        ([0.0] * 150, "must be an array"),
        (np.broadcast_to(0.0, 150), "read-only"),
    ]:
        with pytest.raises(kg.InputError, match=message):
            LAPLACE(x, y, q, out=out)


def test_small_arguments_may_be_strided_device_arrays(queue):
    numbers = cl_array.to_device(queue, np.arange(12))
    dataset = kg.FractalDataset(4, 4, colorize=False)
    assert np.array_equal(
        dataset.batch(numbers[1::4], numbers[::3]), dataset.batch([1, 5, 9], [0, 3, 6, 9])
    )
    assert kg.P2P(kg.Kernel("a*r", 1))([0.0], [2.0], a=numbers[3]) == 6
    crystal = kg.bloch.Crystal([5, 5, 5, 90, 90, 90], ["Si"], numbers.reshape(3, 4)[1:2, 1:])
    assert crystal.positions.tolist() == [[5, 6, 7]]


def test_pyopencl_arrays_stay_on_their_queue(queue, random, monkeypatch):
    x, y, q = particles(random)
    wide = cl_array.to_device(queue, np.hstack([y, y]))
    targets = tuple(cl_array.to_device(queue, column.copy()) for column in x.T)
    strengths = cl_array.to_device(queue, np.append(q.astype(np.float32)[::-1], np.float32(0)))[
        149::-1
    ]
    out = cl_array.zeros(queue, 40, float)
    with monkeypatch.context() as patch:
        patch.setattr(cl, "enqueue_copy", None)
        result = LAPLACE(targets, wide[:, 3:], strengths)
    assert isinstance(result, cl_array.Array)
    assert result.queue == queue
    assert_close(result.get(), coulomb(x, y, q.astype(np.float32)))
    LAPLACE(x, wide[:, :3], strengths, out=out[3:])
    assert_close(out.get(), np.r_[0, 0, 0, result.get()])
    assert LAPLACE(x[:0], wide[:, :3], q).shape == (0,)
    with pytest.raises(kg.InputError, match="overlaps"):
        LAPLACE(x, y[:37], out[:37], out=out[3:])


def test_a_queue_names_the_device(queue, random):
    x, y, q = particles(random)
    operator = kg.P2P(kg.laplace(3), device=queue)
    assert_close(pickle.loads(pickle.dumps(operator))(x, y, q), coulomb(x, y, q))
    context = cl.Context([queue.device])
    elsewhere = cl.CommandQueue(context)
    with pytest.raises(kg.InputError, match="different devices or contexts"):
        operator(cl_array.to_device(elsewhere, x), y, q)


def test_torch_tensors_on_the_host(random):
    torch = pytest.importorskip("torch")
    x, y, q = particles(random, dtype=np.float32)
    result = LAPLACE(torch.from_numpy(x), torch.from_numpy(y.T.copy()).T, q)
    assert result.dtype == torch.float32
    assert_close(result.numpy(), coulomb(x, y, q))


@pytest.mark.gpu
def test_cupy_arrays_on_a_stream(cupy, random):
    x, y, q = particles(random, 3000, 5000)
    with cupy.cuda.Stream(non_blocking=True):
        result = LAPLACE(cupy.asarray(x.T).T, tuple(cupy.asarray(y).T), q)
        out = cupy.zeros((3000, 2))
        LAPLACE(x, y, cupy.asarray(q), out=out[:, 1])
        assert_close(result.get(), coulomb(x, y, q))
        assert (out[:, 1] == result).all()
    with pytest.raises(kg.InputError, match="move the arrays"):
        kg.P2P(kg.laplace(3), device="cpu")(cupy.asarray(x), y, q)


@pytest.mark.gpu
def test_torch_tensors_on_their_stream(cupy, random):
    torch = pytest.importorskip("torch")
    x, y, q = particles(random)
    tensors = [torch.from_numpy(array).cuda() for array in (x, y, q)]
    LAPLACE(*tensors)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # Work on another stream would overtake this, and read the strengths before they double.
        torch.cuda._sleep(200_000_000)
        tensors[2] *= 2
        result = LAPLACE(*tensors)
        assert result.is_cuda
        assert_close(result.cpu().numpy(), 2 * coulomb(x, y, q))
    assert LAPLACE(tensors[0][:0], *tensors[1:]).shape == (0,)
