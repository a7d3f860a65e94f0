"""Decompositions at repeated, nearly repeated and zero values: gradients, and forms for ONNX."""

import pytest
import torch
from torch.testing import assert_close

import pairnn
from pairnn import from_complex, linalg, to_complex
from pairnn.linalg import _jacobi

DTYPES = pytest.mark.parametrize(
    ("dtype", "allowed"), [(torch.float32, 2e-5), (torch.float64, 1e-7)]
)


@pytest.fixture(autouse=True)
def _on_the_device(device):
    with device:
        yield


def noise(*shape):
    return torch.randn(shape, dtype=torch.complex128)


def with_spectrum(values, m, n, hermitian=False):
    U, V = (torch.linalg.qr(noise(size, len(values))).Q for size in (m, n))
    return U * torch.tensor(values, dtype=torch.float64) @ (U if hermitian else V).mH


def assert_slopes(A, vectors, reference, dtype, allowed):
    """A loss on the span of some vectors has the slope of finite differences, in both modes."""
    weights = noise(*[reference(A).shape[0]] * 2)

    def loss(V):
        return (weights * (V @ torch.linalg.solve(V.mH @ V, V.mH))).real.sum()

    def ours(x):
        return loss(to_complex(vectors(x).double()))

    x = from_complex(A).to(dtype).requires_grad_()
    (grad,) = torch.autograd.grad(ours(x), x)
    for _ in range(3):
        step = noise(*A.shape)
        step = step + step.mH if A.shape[0] == A.shape[1] and A.allclose(A.mH) else step
        h, tangent = 1e-6 * A.norm() / step.norm(), from_complex(step).to(dtype)
        expected = (loss(reference(A + h * step)) - loss(reference(A - h * step))) / (2 * h)
        bound = allowed * weights.norm() * step.norm() / A.norm()
        assert abs((grad * tangent).sum() - expected) < bound
        assert abs(torch.func.jvp(ours, (x.detach(),), (tangent,))[1] - expected) < 100 * bound


@pytest.mark.parametrize(
    "principal",
    [lambda A: linalg.eigh(A).eigenvectors[:, 2], lambda A: linalg.svd(A).U[:, 0]],
    ids=["eigh", "svd"],
)
def test_equal_noise_eigenvalues(principal):
    A = pairnn.from_real(torch.tensor([1.0, 1.0, 3.0]).diag()).requires_grad_()
    pairnn.abs_square(pairnn.sum(principal(A))).backward()
    expected = torch.tensor([[0, 0, 0.5], [0, 0, 0.5], [0.5, 0.5, 0]])
    hermitian_part = (A.grad + pairnn.adjoint(A.grad)) / 2
    assert_close(hermitian_part, pairnn.from_real(expected))


@DTYPES
@pytest.mark.parametrize("size", [1, 1e-12, 1e12])
@pytest.mark.parametrize("floor", [0, 1])
@pytest.mark.parametrize("span", [slice(0, 4), slice(4, 6)], ids=["noise", "signal"])
def test_eigh_subspaces(span, floor, size, dtype, allowed):
    assert_slopes(
        size * with_spectrum([floor] * 4 + [3, 3], 6, 6, hermitian=True),
        lambda x: linalg.eigh(x).eigenvectors[:, span],
        lambda z: torch.linalg.eigh(z).eigenvectors[:, span],
        dtype,
        allowed,
    )


@pytest.mark.parametrize("gap", [3e-7, 1e-6, 3e-6, 1e-5, 1e-4])
def test_a_small_gap_does_not_magnify_rounding(gap):
    assert_slopes(
        with_spectrum([1, 1 + gap, 1 + 2 * gap, 2], 4, 4, hermitian=True),
        lambda x: linalg.eigh(x).eigenvectors[:, :3],
        lambda z: torch.linalg.eigh(z).eigenvectors[:, :3],
        torch.float32,
        1e-4,
    )


def test_a_small_gap_keeps_a_gradient_that_is_real():
    A = pairnn.from_real(torch.tensor([1.0, 1.0 + 2**-16]).diag()).requires_grad_()
    pairnn.abs_square(pairnn.sum(linalg.eigh(A).eigenvectors[:, 1])).backward()
    assert_close(A.grad[0, 1], torch.tensor([2.0**16, 0]))


@DTYPES
@pytest.mark.parametrize("shape", [(4, 4), (6, 4), (4, 6)])
@pytest.mark.parametrize("floor", [0, 1])
@pytest.mark.parametrize("side", ["U", "V"])
def test_svd_subspaces(side, floor, shape, dtype, allowed):
    """The noise subspace takes in the further vectors of `full_matrices`."""

    def vectors(result, adjoint):
        return result.U if side == "U" else adjoint(result.Vh)

    for span, full in ((slice(0, 2), False), (slice(2, None), True)):
        assert_slopes(
            with_spectrum([3, 3, floor, floor], *shape),
            lambda x, s=span, f=full: vectors(linalg.svd(x, f), pairnn.adjoint)[:, s],
            lambda z, s=span, f=full: vectors(torch.linalg.svd(z, f), torch.adjoint)[:, s],
            dtype,
            allowed,
        )


def test_eig_with_a_repeated_eigenvalue():
    def principal(w, V):
        return V[:, w.real.argmax(), None]

    assert_slopes(
        torch.tensor([[1, 0, 1j], [0, 1, 2], [0, 0, 3]], dtype=torch.complex128),
        lambda x: from_complex(principal(*map(to_complex, linalg.eig(x)))),
        lambda z: principal(*torch.linalg.eig(z)),
        torch.float64,
        1e-7,
    )


@pytest.mark.parametrize("function", [linalg.eigh, linalg.eig, linalg.svd])
@pytest.mark.parametrize("n", [0, 3])
def test_a_zero_matrix_has_a_finite_gradient(function, n):
    A = pairnn.zeros(n, n).requires_grad_()
    sum((x * x).sum() for x in function(A)).backward()
    assert_close(A.grad, torch.zeros_like(A))


@pytest.mark.parametrize(
    "vectors", [lambda A: linalg.eigh(A)[1], lambda A: linalg.eig(A)[1], lambda A: linalg.svd(A)[0]]
)
def test_a_loss_on_an_arbitrary_phase_is_refused(vectors):
    loss = vectors(pairnn.randn(3, 3).requires_grad_()).sum()
    with pytest.raises(RuntimeError, match="phase"):
        loss.backward()


def assert_near(x, z):
    x = to_complex(x.double()) if z.is_complex() else x.double()
    assert (x - z).norm() < 1e-5 * z.norm()


@pytest.mark.parametrize("size", [1e-25, 1e30])
@pytest.mark.parametrize("values", [[2], [1, 1], [1, 0, 0], [9, 3, 1, 1, 1], [1] * 5 + [0] * 3])
def test_the_rotations_for_onnx_converge(values, size):
    n = len(values)
    A, H = (size * with_spectrum(values, *shape) for shape in ((n + 1, n), (n, n, True)))
    x = from_complex(A).float()
    assert_near(_jacobi.svdvals(x), torch.linalg.svdvals(A))
    assert_near(_jacobi.pinv(x, torch.tensor(0.0), torch.tensor(1e-6)), torch.linalg.pinv(A, 1e-6))
    w, V = _jacobi.eigh(from_complex(-H).float())
    assert_near(w, torch.linalg.eigvalsh(-H))
    assert_near(pairnn.matmul(pairnn.scale(V, w), pairnn.adjoint(V)), -H)


def test_the_rotations_refuse_a_size_at_which_they_might_not_converge():
    with pytest.raises(ValueError, match="at most 32, but it is 33"):
        _jacobi.svdvals(pairnn.eye(33))


@pytest.mark.slow
def test_a_principal_eigenvector_in_onnx_runtime():
    """A beamformer's steering vector, from a faint covariance with equal noise eigenvalues."""
    onnxruntime = pytest.importorskip("onnxruntime")

    class Steering(torch.nn.Module):
        def forward(self, covariance):
            v = linalg.eigh(covariance).eigenvectors[:, -1]
            return pairnn.div(v, v[0])

    R = 1e-10 * with_spectrum([1, 1, 1, 5], 4, 4, hermitian=True).cpu()
    x, v = from_complex(R).float(), torch.linalg.eigh(R).eigenvectors[:, -1]
    program = torch.onnx.export(Steering().eval(), (x,), dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    assert_near(torch.from_numpy(session.run(None, {"covariance": x.numpy()})[0]), v / v[0])


@pytest.mark.parametrize("values", [[1, 1, 3, 4], [2, 2, 2, 2], [1, 1, 3, 3]])
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_a_function_of_a_matrix_has_its_gradient_at_repeated_values(name, turned, values):
    Q, G = torch.randn(2, 4, 4, dtype=torch.complex128)
    Q = torch.linalg.qr(Q).Q if turned else torch.eye(4, dtype=Q.dtype)
    start = (Q * torch.tensor(values) @ Q.mH).requires_grad_()

    def gradient(inverse_and_trace):
        inverse, trace = inverse_and_trace((start + start.mH) / 2)
        return torch.autograd.grad((inverse * G).real.sum() + trace, start)[0]

    def rebuilt(A):
        if name == "eigh":
            w, V = pairnn.linalg.eigh(A)
            return V / w @ V.mH, w.sum()
        U, S, Vh = pairnn.linalg.svd(A)
        return Vh.mH / S @ U.mH, S.sum()

    expected = gradient(lambda A: (torch.linalg.inv(A), A.trace().real))
    torch.testing.assert_close(gradient(rebuilt), expected)


@pytest.mark.parametrize("values", [[1e-4, 2e-4, 3e-4, 1], [1, 1.0001, 1.0002, 3]])
@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_a_loss_on_close_values_does_not_turn_their_vectors(name, values):
    Q, G = torch.randn(2, 4, 4, dtype=torch.complex128, generator=torch.Generator().manual_seed(0))
    Q = torch.linalg.qr(Q).Q
    A = (Q * torch.tensor(values) @ Q.mH).to(torch.complex64)

    def gradient(linalg, A):
        if name == "eigh":
            w, V = linalg.eigh(A.requires_grad_())
            noise = V[:, :3]
        else:
            V, w, _ = linalg.svd(A.requires_grad_())
            noise = V[:, 1:]
        return torch.autograd.grad((noise @ noise.mH * G).real.sum() + w.min(), A)[0].cdouble()

    expected = gradient(torch.linalg, A.cdouble())
    torch.testing.assert_close(gradient(pairnn.linalg, A), expected, atol=1e-2, rtol=0)
