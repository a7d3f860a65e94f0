"""`pairnn.linalg`: range, torch's conventions, the real forms, and a beamformer."""

import math
from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

import pairnn
from pairnn import from_complex, linalg, to_complex
from pairnn.linalg._embedding import eliminate

ORDERS = [0.5, 1, 2, 3, -1, math.inf, -math.inf]


@pytest.fixture(params=[nullcontext, pairnn.real_only], ids=["default", "real_only"], autouse=True)
def _on_both_paths(request, device):
    with request.param(), device:
        yield


def covariance(*batch, n=3):
    x = pairnn.randn(*batch, n, 4 * n, dtype=torch.float64)
    return pairnn.matmul(x, pairnn.adjoint(x))


@pytest.mark.parametrize("ord", ORDERS)
@pytest.mark.parametrize("size", [1e-25, 1e30])
def test_norm_over_the_range(ord, size):
    x = (size * pairnn.randn(7)).requires_grad_()
    result = linalg.vector_norm(x, ord)
    expected = torch.linalg.vector_norm(to_complex(x.double()), ord)
    assert_close(result.double(), expected, rtol=1e-5, atol=0)
    assert_close(
        *[torch.autograd.grad(norm, x) for norm in (result, expected)], rtol=1e-5, atol=1e-5
    )


@pytest.mark.parametrize("ord", ORDERS)
def test_norm_with_zeros(ord):
    x = torch.tensor([[[0.0, 0.0], [3.0, 4.0]], [[0.0, 0.0], [0.0, 0.0]]], requires_grad=True)
    norm = linalg.vector_norm(x, ord, -1)
    norm.sum().backward()
    assert_close(norm, torch.tensor([5.0 if ord > 0 else 0.0, 0.0]))
    assert_close(x.grad, x.detach() / 5 * (ord > 0))


@pytest.mark.parametrize("ord", ORDERS)
@pytest.mark.parametrize("odd", [math.inf, math.nan, 1e30])
def test_norm_with_extreme_values(ord, odd):
    x = torch.tensor([[odd, 0.0], [3e-25, 4e-25]])
    expected = torch.linalg.vector_norm(to_complex(x.double()), ord).float()
    assert_close(linalg.vector_norm(x, ord), expected, rtol=1e-5, atol=0, equal_nan=True)


def test_norm_of_nothing_and_in_float16():
    assert [linalg.vector_norm(pairnn.ones(0), ord).item() for ord in (0, 1, 2, 3)] == [0] * 4
    assert linalg.vector_norm(torch.tensor([300, 400], dtype=torch.float16)).item() == 500


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 2, 2), (2, 2)),
        ((4, 2, 2), (2, 4)),  # twice the size, the real matrices would pass for vectors
        ((3, 1, 2, 2), (4, 2, 1)),
        ((1, 1, 1), (1,)),
        ((0, 0), (0, 3)),
    ],
)
def test_solve_tells_vectors_from_matrices_as_torch_does(a, b):
    A, B = pairnn.randn(a, dtype=torch.float64), pairnn.randn(b, dtype=torch.float64)
    assert_close(linalg.solve(A, B), from_complex(torch.linalg.solve(to_complex(A), to_complex(B))))


def test_elimination_pivots_and_broadcasts():
    A, B = torch.eye(4).flip(0) + 1e-9 * torch.randn(3, 1, 4, 4), torch.randn(2, 4, 5)
    assert_close(eliminate(A, B), torch.linalg.inv(A) @ B)


@pytest.mark.parametrize("upper", [False, True])
def test_only_one_triangle_is_read(upper):
    A = covariance()
    unread = torch.ones(3, 3, dtype=torch.bool).triu(1)
    spoiled = A.masked_fill((unread.T if upper else unread).unsqueeze(-1), math.nan)
    spoiled = (spoiled + pairnn.mul(pairnn.eye(3), 5j)).requires_grad_()
    assert_close(linalg.cholesky(spoiled, upper=upper), linalg.cholesky(A, upper=upper))
    assert_close(linalg.eigh(spoiled, "U" if upper else "L")[0], linalg.eigh(A)[0])


@pytest.mark.parametrize("function", [linalg.cholesky, linalg.inv])
def test_second_derivatives_through_a_covariance(function):
    x = pairnn.randn(2, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: function(pairnn.matmul(x, pairnn.adjoint(x))), x)


def test_decompositions_are_named_and_rebuild_their_input():
    A, H = pairnn.randn(4, 2, dtype=torch.float64), covariance()
    eigen, singular, qr = linalg.eigh(H), linalg.svd(A), linalg.qr(A, "complete")
    V = eigen.eigenvectors
    assert_close(pairnn.matmul(pairnn.scale(V, eigen.eigenvalues), pairnn.adjoint(V)), H)
    assert_close(pairnn.matmul(pairnn.scale(singular.U[:, :2], singular.S), singular.Vh), A)
    assert_close(pairnn.matmul(qr.Q, qr.R), A)
    assert linalg.qr(A, "r").Q.shape == (0, 2)
    assert_close(linalg.qr(A, "r").R, qr.R[:2])


@pytest.mark.parametrize("vectors", [lambda A: linalg.eigh(A)[1], lambda A: linalg.svd(A)[0]])
def test_rounding_is_not_taken_for_a_dependence_on_phase(vectors, device):
    A, weights = covariance().bfloat16().requires_grad_(), 1e3 * torch.randn(3, 3)

    def gradient(matrix):
        return torch.autograd.grad((weights * pairnn.abs_square(vectors(matrix))).sum(), A)[0]

    expected = gradient(A.double())
    with torch.autocast(device.type, torch.bfloat16):
        assert (gradient(A) - expected).norm() < 0.05 * expected.norm()


def test_svd_shapes_on_meta():
    results = linalg.svd(pairnn.ones(5, 4, 3, device="meta"))
    assert [x.shape for x in results] == [(5, 4, 4, 2), (5, 3), (5, 3, 3, 2)]


def test_mvdr_is_distortionless_and_beats_delay_and_sum():
    R, steering = covariance(5, n=4), pairnn.randn(5, 4, dtype=torch.float64)

    def normalised(w):
        return pairnn.div(w, pairnn.einsum("fm,fm->f", pairnn.conj(steering), w).unsqueeze(1))

    def noise(w):
        return pairnn.real(pairnn.einsum("fm,fmn,fn->f", pairnn.conj(w), R, w))

    w = normalised(linalg.solve(R, steering))
    assert pairnn.allclose(pairnn.einsum("fm,fm->f", pairnn.conj(w), steering), pairnn.ones(5))
    assert (noise(w) < noise(normalised(steering))).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: linalg.vector_norm(A, "fro"), TypeError, "`ord`"),
        (lambda A: linalg.vector_norm(A, dim=2), IndexError, "pair axis"),
        (lambda A: linalg.vector_norm(A[:0], math.inf), ValueError, "empty vector"),
        (lambda A: linalg.inv(A[0]), ValueError, r"matrix.*\(3,\)"),
        (lambda A: linalg.cholesky(A[:2]), ValueError, r"square.*\(2, 3\)"),
        (lambda A: linalg.solve(A, A[:2]), ValueError, "A X = B"),
        (lambda A: linalg.solve(A, A[:, :2], left=False), ValueError, "X A = B"),
        (lambda A: linalg.solve(A, A[0], left=False), ValueError, "must hold matrices"),
        (lambda A: linalg.solve(A, A.double()), TypeError, "torch.float64"),
        (lambda A: linalg.solve(0 * A, A), torch.linalg.LinAlgError, "singular"),
        (lambda A: linalg.inv(0 * A), torch.linalg.LinAlgError, "singular"),
        (lambda A: linalg.cholesky(-A), torch.linalg.LinAlgError, "not positive-definite"),
        (lambda A: linalg.eigh(A, "both"), ValueError, "`UPLO`"),
        (lambda A: linalg.qr(A, "full"), ValueError, "`mode`"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(pairnn.eye(3))
