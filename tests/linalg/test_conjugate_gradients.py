"""`cg` on the systems of MRI, against dense solves in complex128."""

import gc
import weakref
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import pairnn
from pairnn.linalg import cg

N = 12
LINES = (torch.arange(N) % 3 == 0) | (torch.arange(N) < 2)


def normal(maps, weight):
    """A^H A + weight, where A takes a signal through each coil to some of its frequencies."""

    def operator(x):
        kspace = pairnn.fft.fft(pairnn.mul(maps, x.unsqueeze(-3)), norm="ortho")
        coils = pairnn.fft.ifft(pairnn.where(LINES.to(x.device), kspace, 0), norm="ortho")
        return pairnn.sum(pairnn.mul(pairnn.conj(maps), coils), -2) + weight * x

    return operator


def dense(maps, weight):
    fourier = torch.fft.fft(torch.eye(N).double(), norm="ortho")[LINES]
    A = (fourier * torch.view_as_complex(maps.cpu().double())[:, None]).flatten(0, 1)
    return A.mH @ A + weight.cpu().double() * torch.eye(N).double()


def solved(maps, weight, b):
    z = torch.view_as_complex(b.cpu().double())
    return torch.view_as_real(z @ dense(maps, weight).inverse().T)


def assert_near(actual, expected, tolerance=2e-5):
    actual, expected = actual.cpu().double(), expected.cpu().double()
    assert (actual - expected).norm() <= tolerance * expected.norm()


@pytest.fixture
def problem(device):
    tensors = torch.randn(3, N, 2) / 2, torch.tensor(0.1), torch.randn(2, N, 2).cumsum(1)
    return [x.to(device).requires_grad_() for x in tensors]


def assert_solves(x, problem):
    expected, grad = solved(*problem), torch.randn_like(x)
    assert_near(x, expected)
    wanted = torch.autograd.grad(expected, problem, grad.cpu().double())
    for ours, theirs in zip(torch.autograd.grad(x, problem, grad), wanted, strict=True):
        assert_near(ours, theirs, 1e-4)


@pytest.mark.parametrize(
    ("size", "gain"), [(1, 1), (1e-5, 1), (1e12, 1), (1e-25, 1), (1, 1e-5), (1e12, 1e6)]
)
def test_the_solution_and_all_gradients_at_any_scale(size, gain, problem):
    factors = gain, gain**2, size
    maps, weight, b = scaled = [k * x for k, x in zip(factors, problem, strict=True)]
    assert_solves(cg(normal(maps, weight), b, iterations=30, dim=-1), scaled)


def test_each_system_of_a_batch_goes_its_own_way(problem):
    maps, weight, b = problem
    sizes = b.new_tensor([1e-20, 0, 1e20]).view(3, 1, 1)
    x = cg(normal(maps, weight), sizes * b[0], iterations=3, dim=-1)
    alone = cg(normal(maps, weight), b[0], iterations=3)
    assert_near(x[0] * 1e20, alone)
    assert_near(x[2] / 1e20, alone)
    assert not x[1].any()


def test_zero_still_has_its_gradient(problem):
    maps, weight, b = problem
    zero = torch.zeros_like(b, requires_grad=True)
    assert_solves(cg(normal(maps, weight), zero, iterations=30), [maps, weight, zero])


def test_a_first_guess_is_used_and_loses_no_gradient(problem):
    maps, weight, b = problem
    exact = solved(*problem).detach().to(b)
    assert_near(cg(normal(maps, weight), b, exact, iterations=1), exact)
    assert_solves(cg(normal(maps, weight), b, exact, iterations=30), problem)


@pytest.mark.parametrize("rtol", [None, 0.3])
def test_a_few_steps_have_the_gradient_of_those_steps(rtol):
    tensors = torch.randn(3, N, 2) / 2, torch.tensor(0.1), *torch.randn(2, N, 2)

    def steps(maps, weight, b, x0):
        return cg(normal(maps, weight), b, x0, iterations=3, rtol=rtol)

    inputs = [x.double().requires_grad_() for x in tensors]
    assert torch.autograd.gradcheck(steps, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(steps, inputs, fast_mode=True)


def test_solved_and_unsolved_systems_share_a_batch():
    gains = torch.tensor([[2.0, 2, 2], [1, 2, 5]]).double()[..., None]
    b = (torch.randn(2, 3, 2) * torch.tensor([0, 1]).view(2, 1, 1)).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda b: cg(lambda x: gains * x, b, iterations=1, dim=1), b)


def test_the_implicit_gradient_is_the_exact_solutions(problem):
    maps, weight, b = problem
    x0 = torch.randn_like(b, requires_grad=True)
    x = cg(normal(maps, weight), b, x0, iterations=30, implicit=True)
    assert torch.autograd.grad(x.sum(), x0, retain_graph=True, allow_unused=True) == (None,)
    assert_solves(x, problem)


@pytest.mark.parametrize("size", [0, 1e-5, 1])
def test_torch_func_gives_a_solved_system_its_exact_gradient(size, problem):
    maps, weight, b = scaled = [*problem[:2], size * problem[2]]
    x, pull = torch.func.vjp(lambda m, w, b: cg(normal(m, w), b, iterations=30, dim=-1), *scaled)
    grad, expected = torch.randn_like(x), solved(maps, weight, b)
    wanted = torch.autograd.grad(expected, scaled, grad.cpu().double())
    for ours, theirs in zip(pull(grad), wanted, strict=True):
        assert (ours - theirs).norm() <= 1e-3 * (theirs.norm() if size else theirs.norm() + 1)


TRANSFORMS = {
    "jacrev": torch.func.jacrev,
    "jacfwd": torch.func.jacfwd,
    "hessian": torch.func.hessian,
    "vmap of jacrev": lambda f: torch.vmap(torch.func.jacrev(f)),
    "jacrev of vmap": lambda f: torch.func.jacrev(torch.vmap(f)),
    "jacfwd of vmap": lambda f: torch.func.jacfwd(torch.vmap(f)),
    "autograd of vmap": lambda f: partial(torch.autograd.functional.jacobian, torch.vmap(f)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_zero_has_its_derivatives_under_torch_func(name):
    def solve(b):
        for gains in (2 + b.exp(), 3 + b):  # the operator's variable is rebound
            b = cg(lambda x: gains * x, b, iterations=6)  # noqa: B023
        return b

    b, transform = torch.zeros(2, 1, 2).double(), TRANSFORMS[name]
    b[1] = torch.randn(1, 2) / 2
    assert_close(transform(solve)(b), transform(lambda b: b / (2 + b.exp()) / (3 + b))(b))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_singular_system_stays_solved(dtype, device):
    """One coil and no regularisation: the operator is a projection, and one step is exact."""
    operator = normal(pairnn.ones(1, N, dtype=dtype, device=device), 0)
    b = operator(torch.randn(20, N, 2, dtype=dtype, device=device))
    assert_near(cg(operator, b, iterations=50, dim=-1), b)
    assert_near(cg(operator, b, b, iterations=50, dim=-1), b)


def test_rtol_stops_early(problem):
    maps, weight, b = problem
    operator = normal(maps, weight)
    residual = operator(cg(operator, b, iterations=30, rtol=0.01)) - b
    assert 1e-3 < residual.norm() / b.norm() <= 0.01


def test_a_nan_is_not_hidden(problem):
    assert cg(lambda x: x * torch.nan, problem[2]).isnan().all()


def test_a_loop_may_rebind_what_the_operator_closes_over(device):
    weights = torch.tensor([2.0, 5.0], device=device, requires_grad=True)
    x = torch.ones(3, 2, device=device)
    for weight in weights:
        x = cg(lambda v: weight * v, x)  # noqa: B023
    x.mean().backward()
    assert_close(weights.grad, weights.new_tensor([-1 / 20, -1 / 50]))


def test_the_operator_may_be_linear_over_the_reals_only(device):
    b = torch.randn(5, 2, device=device)
    assert_close(cg(lambda x: 3 * x + pairnn.conj(x), b), b / b.new_tensor([4, 2]))


@pytest.mark.parametrize("kind", [pairnn.as_complex, pairnn.to_complex])
def test_the_operator_gets_the_kind_that_was_given(kind, problem):
    maps, weight, b = problem
    A = dense(maps, weight).to(b.device, torch.complex64)
    assert_solves(pairnn.from_complex(cg(lambda z: z @ A.T, kind(b), iterations=30)), problem)


def test_it_runs_inside_from_native():
    A = torch.randn(3, 3, dtype=torch.complex64)

    def solve(b):
        return cg(lambda z: A.mH @ (A @ z) + z, b, iterations=5)

    b = torch.randn(3, dtype=torch.complex64)
    x = pairnn.convert.from_native(solve, (b,))(pairnn.from_complex(b))
    assert_near(x, torch.view_as_real(torch.linalg.solve(A.mH @ A + torch.eye(3), b)))


def test_the_implicit_graph_does_not_grow_with_the_iterations(problem):
    maps, weight, b = problem

    def nodes(iterations):
        seen, pending = (
            set(),
            [cg(normal(maps, weight), b, iterations=iterations, implicit=True).grad_fn],
        )
        while pending:
            if (node := pending.pop()) is not None and node not in seen:
                seen.add(node)
                pending += [parent for parent, _ in node.next_functions]
        return len(seen)

    assert nodes(2) == nodes(20)


def test_the_graph_is_freed_with_the_result(problem):
    maps, weight, b = problem
    results = []

    def operator(x):
        results.append(weakref.ref(y := normal(maps, weight)(x)))
        return y

    gc.disable()
    try:
        cg(operator, b)
        cg(operator, b, implicit=True)
        assert not any(result() is not None for result in results)
    finally:
        gc.enable()


def test_a_checkpoint_recomputes_once_at_most(problem):
    runs = []

    def block(maps, weight, b):
        runs.append(None)
        return cg(normal(maps * 1, weight), b, iterations=30)

    assert_solves(checkpoint(block, *problem, use_reentrant=False), problem)
    assert len(runs) <= 2


@pytest.mark.parametrize(
    ("operator", "options", "error", "message"),
    [
        (torch.ones(3, 3, 2), {}, TypeError, "must be a function.*matmul"),
        (lambda x: x[:1], {}, ValueError, r"keep the logical shape \(3,\).*A\^H A"),
        (pairnn.abs, {}, ValueError, r"`operator\(x\)` must be a pair"),
        (torch.clone, {"x0": torch.ones(1, 2)}, ValueError, "cg: `x0` must have shape"),
        (torch.clone, {"iterations": 0}, ValueError, "`iterations`"),
        (torch.clone, {"rtol": -1}, ValueError, "`rtol`"),
        (torch.clone, {"dim": 1}, IndexError, "cg: dim 1"),
    ],
)
def test_refusals(operator, options, error, message):
    with pytest.raises(error, match=message):
        cg(operator, torch.ones(3, 2), **options)
