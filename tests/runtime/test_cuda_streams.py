"""Memory and order on a GPU: side streams, CUDA graphs, pinned inputs and FFT work areas."""

import gc

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from conftest import gpu
from support import assert_close, coulomb, particles

import kernelgen as kg

pytestmark = pytest.mark.gpu

#: Clock cycles that keep a stream busy for about a tenth of a second.
A_WHILE = 2 * 10**8
LAPLACE = kg.laplace(3)


@pytest.fixture(autouse=True)
def _on_the_gpu(monkeypatch):
    monkeypatch.delenv("KERNELGEN_DEVICE")
    # An earlier test's graph would spoil a capture, if it were collected during it.
    gc.collect()


@pytest.fixture
def torch(cupy):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch has no CUDA")
    return torch


def calls():
    """Each takes a 2048 x 3 array. Those of the first dict read nothing back."""
    curve = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), panels=8, order=4)
    p2p, plan = kg.P2P(LAPLACE), kg.FFTPlan(2039, complex)
    captured = {
        # Few targets share their sources among groups, through scratch.
        "sum": lambda x: p2p(x[:5], x, x[:, 0]),
        "matrix": lambda x: p2p.matrix(x[:9], x[::2]),
        "contraction": lambda x: kg.Contraction("ij,ik->jk")(x, x),
        "gemm": lambda x: kg.linalg.gemm(x.T, x),
        "FFT": lambda x: plan.forward(x[:2039].T),
        "convolution": lambda x: kg.Convolution("exp(-x**2)")(x.T),
        "fractal": lambda x: kg.EscapeTime("z**2 + c")(x, 30),
    }
    others = {
        "near field": lambda x: kg.NearField(LAPLACE, 0.2)(x, x),
        "QBX": lambda x: kg.QBX(LAPLACE, 2)(x[:9] + 3, x, centers=x[:9] + 3.1),
        "layer": lambda x: kg.LayerPotential(kg.laplace(2), curve, 2)(x[:32, 0]),
        "expm": lambda x: kg.linalg.expm(x[:3]),
    }
    return captured, others


CAPTURED, NOT_CAPTURED = calls()
CALLS = CAPTURED | NOT_CAPTURED


@pytest.mark.parametrize("name", CALLS)
def test_tensors_take_only_torchs_memory_and_stream(name, torch, cupy, random):
    call, points = CALLS[name], random.random((2048, 3))
    expected = call(points)
    x, side = torch.tensor(points, device="cuda"), torch.cuda.Stream()
    call(x)
    torch.cuda.synchronize()
    taken = []
    with torch.cuda.stream(side), cupy.cuda.using_allocator(taken.append):
        late = torch.zeros_like(x)
        torch.cuda._sleep(A_WHILE)
        result = call(late.copy_(x))
        assert_close(result.cpu().numpy(), expected, 1e-12)
    assert not taken
    assert result.resize_(10**5).untyped_storage().resizable()


def test_record_stream_keeps_a_result(torch, random):
    arrays = particles(random)
    (x, y, q), operator = (torch.tensor(a, device="cuda") for a in arrays), kg.P2P(LAPLACE)
    u, side = operator(x, y, q), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(A_WHILE)
        seen = u.clone()
    u.record_stream(side)
    del u
    for _ in range(10):
        operator(x, y, -q)
    torch.cuda.synchronize()
    assert_close(seen.cpu().numpy(), coulomb(*arrays))


def test_empty_cache_returns_a_result(torch):
    x, operator = torch.rand(5000, 3, device="cuda"), kg.P2P(LAPLACE)
    # loopy leaves cycles of frames, which hold the arrays of a call that builds a kernel.
    operator.matrix(x, x)
    gc.collect()
    torch.cuda.empty_cache()
    matrix = operator.matrix(x, x)
    size, reserved = matrix.nbytes, torch.cuda.memory_reserved()
    del matrix
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= reserved - size


def test_a_result_can_be_shared_with_a_process(torch):
    from torch.multiprocessing.reductions import reduce_tensor

    x = torch.rand(50, 3, device="cuda")
    assert x.device.index in reduce_tensor(kg.P2P(LAPLACE)(x, x))[1]


@pytest.mark.parametrize("name", CAPTURED)
def test_a_torch_graph_keeps_to_its_own_memory(name, torch, random):
    call, (first, second) = CAPTURED[name], random.random((2, 2048, 3))
    x, graph = torch.tensor(first, device="cuda"), torch.cuda.CUDAGraph()
    call(x)
    with torch.cuda.graph(graph):
        captured = call(x)
    later = [call(x) for _ in range(40)]
    x.copy_(torch.tensor(second))
    graph.replay()
    assert_close(captured.cpu().numpy(), call(second), 1e-12)
    assert_close(torch.stack(later).cpu().numpy(), np.stack([call(first)] * 40), 1e-12)


@pytest.mark.parametrize("name", CAPTURED)
def test_a_cupy_graph_keeps_to_its_own_memory(name, cupy, random):
    call, (first, second) = CAPTURED[name], random.random((2, 2048, 3))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(first)
        call(x)
        stream.begin_capture()
        captured = call(x)
        graph = stream.end_capture()
        later = [cupy.full(2**k, 7, "u1") for k in range(9, 21) for _ in range(8)]
        x.set(second)
        graph.launch()
        assert_close(captured.get(), call(second), 1e-12)
        assert all((array == 7).all() for array in later)


@pytest.mark.usefixtures("deep_trees")
@pytest.mark.parametrize("name", ["near field", "QBX", "layer", "FMM"])
def test_a_bound_call_in_a_graph(name, torch, random):
    x = torch.rand(32 if name == "layer" else 900, 3, device="cuda", dtype=torch.float64)
    curve = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), panels=8, order=4)
    bound = {
        "near field": lambda: kg.NearField(LAPLACE, 0.2).bind(x, x),
        "QBX": lambda: kg.QBX(LAPLACE, 2).bind(x[:9] + 3, x, centers=x[:9] + 3.1),
        "layer": lambda: kg.LayerPotential(kg.laplace(2), curve, 2, device="cuda").bind(),
        "FMM": lambda: kg.FMM(LAPLACE, 1e-4).bind(x, x),
    }[name]()
    q, later, graph = x[:, 0].clone(), random.random(len(x)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = bound(q)
    q.copy_(torch.tensor(later))
    graph.replay()
    assert_close(captured.cpu().numpy(), bound(later), 1e-12)


def test_a_training_step_in_a_graph(torch):
    operator = kg.P2P(kg.Kernel("exp(-a*r**2)", 3))
    x, y = (torch.rand(n, 3, device="cuda", dtype=torch.float64) for n in (30, 40))
    graphed = torch.cuda.make_graphed_callables(
        lambda x: operator(x, y, a=2.0), (torch.zeros_like(x).requires_grad_(),)
    )
    x.requires_grad_()
    results = graphed(x), torch.exp(-2 * (x[:, None] - y).square().sum(2)).sum(1)
    assert_close(*(torch.autograd.grad(u.square().sum(), x)[0].cpu().numpy() for u in results))


def test_a_kernel_can_be_built_during_a_capture(torch):
    x, graph = torch.rand(9, 1, device="cuda", dtype=torch.float64), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kg.P2P(kg.Kernel("17*x0*y0", 1))(x, x)
    graph.replay()
    assert_close(result.cpu().numpy(), (17 * x[:, 0] * x.sum()).cpu().numpy())


@pytest.mark.parametrize("name", [*NOT_CAPTURED, "host array", "parameter", "new plan"])
def test_what_a_graph_cannot_hold_is_refused(name, torch):
    x, graph = torch.rand(2048, 3, device="cuda"), torch.cuda.CUDAGraph()
    call = NOT_CAPTURED | {
        "host array": lambda x: kg.P2P(LAPLACE)(x, np.ones((3, 3), "f")),
        "parameter": lambda x: kg.P2P(kg.yukawa(3))(x, x, lam=x[0, 0]),
        "new plan": lambda x: kg.FFTPlan(2011).forward(x.T[:, :2011]),
    }
    # With the cache of plans full, a new entry would free memory during the capture.
    for n in range(2, 20) if name == "new plan" else ():
        kg.FFTPlan(n).forward(x.T[:, :n])
    with torch.cuda.graph(graph):
        with pytest.raises(kg.InputError, match="CUDA graph cannot capture"):
            call[name](x)
        doubled = 2 * x
    graph.replay()
    assert torch.equal(doubled, 2 * x)


def test_cupy_arrays_beside_tensors_keep_their_order(torch, cupy, random):
    x, y, q = particles(random)
    operator, tensors = kg.P2P(LAPLACE), [torch.tensor(a, device="cuda") for a in (x, y)]
    strengths, late = cupy.asarray(q), cupy.zeros(len(q))
    operator(*tensors, late)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(A_WHILE)
        late[...] = strengths
        result = operator(*tensors, late)
        late.fill(0)
    assert_close(result.cpu().numpy(), coulomb(x, y, q))


@pytest.mark.parametrize("kind", ["tensor", "array", "pageable"])
@pytest.mark.parametrize("name", ["sum", "near field", "frechet"])
def test_a_host_input_is_read_at_the_call(name, kind, torch, random):
    call = {
        "sum": kg.P2P(LAPLACE),
        "near field": kg.NearField(LAPLACE, 0.5),
        "frechet": kg.linalg.expm_frechet,
    }[name]
    a, b = random.random((2, 3, 3))
    x, host = torch.tensor(a, device="cuda"), torch.tensor(b)
    host = host if kind == "pageable" else host.pin_memory()
    call(x, host)
    torch.cuda._sleep(A_WHILE)
    result = call(x, host.numpy() if kind == "array" else host)
    host.zero_()
    assert_close(result.cpu().numpy(), call(a, b))


def test_a_pinned_input_is_read_at_the_call_on_opencl(random):
    _, platform, index = gpu("opencl").id.split(":")
    context = cl.Context([cl.get_platforms()[int(platform)].get_devices()[int(index)]])
    queue, (x, y, q) = cl.CommandQueue(context), particles(random)
    buffer = cl.Buffer(context, cl.mem_flags.ALLOC_HOST_PTR, q.nbytes)
    pinned, _ = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.WRITE, 0, q.shape, q.dtype)
    many = cl_array.to_device(queue, random.random((10**5, 3)))
    operator, points = kg.P2P(LAPLACE), [cl_array.to_device(queue, a) for a in (x, y)]
    for _ in range(2):
        pinned[:] = q
        operator(many, many)
        result = operator(*points, pinned)
        pinned[:] = 0
        assert_close(result.get(), coulomb(x, y, q))


@pytest.mark.parametrize("n", [10007, 2**17])
def test_an_fft_plan_holds_no_work_area(n, cupy, random):
    rows, pool = random.random((5, 2 * n)).view(complex), cupy.cuda.MemoryPool()
    plan = kg.FFTPlan(n, complex)
    with cupy.cuda.using_allocator(pool.malloc):
        assert_close(plan.forward(cupy.asarray(rows[0])).get(), np.fft.fft(rows[0]))
        gc.collect()
        assert pool.used_bytes() == 0
        assert pool.total_bytes() < 12 * rows[0].nbytes
        assert_close(plan.forward(cupy.asarray(rows)).get(), np.fft.fft(rows))


@pytest.mark.slow
def test_compile_steps_around_ffts_of_cupy_arrays(torch, cupy, random):
    rows, plan = random.random((3, 14)), kg.FFTPlan(14, norm="ortho")
    array = cupy.asarray(rows)

    @torch.compile(backend="eager")
    def there_and_back(t):
        return plan.inverse(plan.forward(array)), 2 * t

    for _ in range(2):
        assert_close(there_and_back(torch.ones(1))[0].get(), rows)


def test_one_fft_plan_serves_two_streams_at_once(cupy, random):
    rows, plan = random.random((2, 64, 2 * 10007)).view(complex), kg.FFTPlan(10007, complex)
    arrays, streams = cupy.asarray(rows), [cupy.cuda.Stream(non_blocking=True) for _ in rows]
    cupy.cuda.Device().synchronize()
    results = []
    for k in range(20):
        with streams[k % 2]:
            results.append(plan.forward(arrays[k % 2]))
    cupy.cuda.Device().synchronize()
    assert_close(cupy.stack(results).get(), np.tile(np.fft.fft(rows), (10, 1, 1)))


@pytest.mark.parametrize("request_", [None, "cuda", "torch"])
def test_a_dataset_follows_torchs_current_device(request_, torch, monkeypatch):
    device = torch.device("cuda") if request_ == "torch" else request_
    dataset = kg.FractalDataset(8, 8, framework="torch", device=device)
    with torch.cuda.device(torch.cuda.device_count() - 1):
        images = dataset.batch([1, 2])
        assert images.device.index == torch.cuda.current_device()
    assert np.array_equal(images.cpu(), kg.FractalDataset(8, 8, device="cuda").batch([1, 2]))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 99)
    with pytest.raises(kg.DeviceError, match="cuda:99"):
        dataset.batch([1])
