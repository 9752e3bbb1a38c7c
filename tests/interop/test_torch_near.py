"""The derivatives of a near field, against torch's own on a list of pairs from NumPy."""

import pickle

import numpy as np
import pytest
from near_pairs import TILTED, all_pairs
from support import assert_close

import kernelgen as kg

torch = pytest.importorskip("torch")

KERNEL = kg.Kernel("m * exp(-a*r**2) * (d0 + y1)", 3, source_data={"m": 1})


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def tensor(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return lambda array: torch.tensor(array, device=request.param, requires_grad=True)


def plain(tensor):
    return tensor.detach().cpu().numpy()


def listed(x, y, cell, cutoff=0, **keywords):
    """The rows, the columns and d, which torch can differentiate."""
    pairs = all_pairs(plain(x), plain(y), cutoff, plain(cell), **keywords)
    i, j, shifts = (torch.tensor(each, device=x.device) for each in pairs[:3])
    return i, j, x[i] - y[j] - shifts.double() @ cell


def by_torch(x, y, q, m, a, cell, *arguments, **keywords):
    i, j, d = listed(x, y, cell, *arguments, **keywords)
    terms = m[j] * torch.exp(-a * d.square().sum(1)) * (d[:, 0] + y[j, 1]) * q[j]
    return x.new_zeros(len(x)).index_add(0, i, terms)


def assert_same_gradients(ours, theirs, inputs):
    assert_close(plain(ours), plain(theirs), 1e-12)
    weights = torch.linspace(1, 2, ours.numel()).reshape(ours.shape).to(ours)
    gradients = [torch.autograd.grad((u * weights).sum(), inputs) for u in (ours, theirs)]
    for found, expected in zip(*gradients, strict=True):
        assert_close(plain(found), plain(expected), 1e-11)


@pytest.fixture
def inputs(tensor, random):
    x, y = 4 * random.random((20, 3)) - 2, random.random((25, 3))
    return [*map(tensor, (x, y, random.random(25), random.random(25), np.array(0.7), TILTED))]


def test_gradients_in_everything(inputs, random):
    x, y, q, m, a, cell = inputs
    h, chosen = 1.5 * random.random(20), random.integers(-1, 6, 20)
    near = kg.NearField(KERNEL, cell=cell, exclude_self=True)
    own = torch.tensor(h, device=x.device, requires_grad=True)
    ours = near(x, y, q, m=m, a=a, target_cutoff=own, target_to_source=chosen)
    left_out = [(i, j) for i, j in enumerate(chosen) if j >= 0]
    assert_same_gradients(ours, by_torch(*inputs, target_cutoff=h, left_out=left_out), inputs)
    assert near.pairs(x, y, target_cutoff=own)[0].device == x.device


def test_a_bound_sum_keeps_the_cell_that_it_had(random):
    x, cell = random.random((20, 3)), torch.tensor(TILTED)
    bound = kg.NearField(kg.Kernel("1", 3), 0.8, cell=cell).bind(x, x)
    cell *= 2
    assert pickle.loads(pickle.dumps(bound))().sum() == len(all_pairs(x, x, 0.8, TILTED).r)


@pytest.mark.slow
def test_a_parameter_named_cell_beside_a_cell_with_a_gradient(tensor):
    x, cell, factor = map(tensor, ([[0.0]], [[2.0]], np.array(3.0)))
    kg.NearField(kg.Kernel("cell * r**2", 1), 3, cell=cell)(x, x, cell=factor).backward()
    assert (factor.grad.item(), cell.grad.item()) == (8, 24)
    assert "near_field" in kg.NearField(kg.Kernel("r", 1), 3, cell=cell).source()
    with pytest.raises(kg.InputError, match=r"torch\.diag"):
        kg.NearField(kg.Kernel("r", 1), 3, period=factor)


@pytest.mark.slow
def test_the_pressure_of_a_crystal_from_its_one_atom(tensor):
    """A Lennard-Jones crystal is at rest with its neighbours 1.0902 apart."""
    near = kg.NearField(kg.Kernel("2*(r**-12 - r**-6)", 3), 25)
    atom, slopes = tensor(np.zeros((1, 3))), []
    for gap in (1.0901, 1.0903):
        cell = tensor(gap * (1 - np.eye(3)) / 2**0.5)
        energy = near(atom, atom, cell=cell).sum()
        stress = plain(cell.T @ torch.autograd.grad(energy, cell)[0])
        np.testing.assert_allclose(stress, stress[0, 0] * np.eye(3), atol=1e-10)
        slopes.append(stress[0, 0])
    assert slopes[0] < 0 < slopes[1]
    assert energy.item() == pytest.approx(-8.6102, abs=1e-3)


@pytest.mark.slow
def test_forward_mode_and_second_derivatives(inputs):
    x, _, q, m, a, cell = inputs
    q, m, bonds = q[:20], m[:20], np.array([[0, 1], [5, 2]])
    near = kg.NearField(KERNEL, 1.1)

    def ours(x, cell):
        return near(x, x, q, m=m, a=a, cell=cell, exclude_pairs=bonds)

    i, j, d = listed(x, x, cell, 1.1, left_out=[*bonds, *bonds[:, ::-1]])
    shifts = ((x[i] - x[j] - d) @ cell.inverse()).round().detach()

    def theirs(x, cell):
        d = x[i] - x[j] - shifts @ cell
        terms = m[j] * torch.exp(-a * d.square().sum(1)) * (d[:, 0] + x[j, 1]) * q[j]
        return x.new_zeros(20).index_add(0, i, terms)

    rates = x.detach().cos(), cell.detach().sin()
    tangents = [torch.func.jvp(f, (x, cell), rates)[1] for f in (ours, theirs)]
    assert_close(*map(plain, tangents), 1e-12)
    slopes = [
        torch.autograd.grad(f(x, cell).sum(), (x, cell), create_graph=True) for f in (ours, theirs)
    ]
    assert_same_gradients(*(torch.cat(each) for each in slopes), (x, cell, a))


@pytest.mark.slow
def test_each_structure_of_a_batch_has_its_own_stress(inputs, tensor):
    x, y, q, m, a, _ = inputs
    cells, near = tensor(np.array([TILTED, 0.8 * TILTED.T])), kg.NearField(KERNEL, 0.9)

    def theirs():
        parts = slice(10), slice(10, 20)
        each = zip(parts, cells, strict=True)
        return torch.cat([by_torch(x[k], y[k], q[k], m[k], a, cell, 0.9) for k, cell in each])

    clouds, ours = np.repeat([0, 1], 10), [t[:20] for t in (x, y, q, m)]
    ragged = near(*ours[:3], m=ours[3], a=a, cell=cells, target_batch=clouds, source_batch=clouds)
    assert_same_gradients(ragged, theirs(), (x, y, cells))
    ours = [t[:20].unflatten(0, (2, 10)) for t in (x, y, q, m)]
    dense = near(*ours[:3], m=ours[3], a=a, cell=cells)
    assert_same_gradients(dense.flatten(), theirs(), (x, y, cells))
    mapped = torch.func.vmap(lambda x, y, q, m, cell: near(x, y, q, m=m, a=a, cell=cell))
    assert_close(plain(mapped(*ours, cells)), plain(dense))


@pytest.mark.slow
@pytest.mark.parametrize("reduction", ["max", "logsumexp"])
def test_reductions_follow_the_right_image(reduction, inputs):
    x, y, _, m, a, cell = inputs
    y, m, count = y[:2], m[:2], 3 if reduction == "max" else None
    ours = kg.NearField(KERNEL, 1.6, cell=cell, reduction=reduction, count=count)(x, y, m=m, a=a)
    i, j, d = listed(x, y, cell, 1.6)
    terms = m[j] * torch.exp(-a * d.square().sum(1)) * (d[:, 0] + y[j, 1])
    rows = (terms[i == k] for k in range(20))
    theirs = torch.stack([row.topk(3).values if count else row.logsumexp(0) for row in rows])
    assert_same_gradients(ours, theirs, (x, inputs[1], inputs[3], a, cell))


@pytest.mark.slow
def test_the_gradient_of_a_table_of_species(tensor, random):
    species = {"target_data": {"ti": int}, "source_data": {"tj": int}}
    G = kg.Kernel("depth[ti, tj] * exp(-r)", 3, shared_data={"depth": (5, 5)}, **species)
    x, depth, cell = map(tensor, (random.random((30, 3)), random.random((5, 5)), TILTED))
    kinds = torch.tensor(random.integers(5, size=30), device=x.device)
    near = kg.NearField(G, 0.4, cell=TILTED, exclude_self=True)
    i, j, d = listed(x, x, cell, 0.4, left_out=[(k, k) for k in range(30)])
    theirs = x.new_zeros(30).index_add(0, i, depth[kinds[i], kinds[j]] * torch.exp(-d.norm(dim=1)))
    assert_same_gradients(near(x, x, depth=depth, ti=kinds, tj=kinds), theirs, (x, depth))
