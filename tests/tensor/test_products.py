"""Matrix products and `einsum`, on both paths."""

from contextlib import nullcontext
from string import ascii_letters

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import pairnn
from pairnn import from_complex, to_complex


@pytest.fixture(params=[nullcontext, pairnn.real_only], ids=["default", "real_only"], autouse=True)
def _on_both_paths(request, device):
    with request.param(), device:
        yield


class Largest(TorchDispatchMode):
    """The most bytes in any one tensor made."""

    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.nbytes)
        return result


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ji", [(2, 3)]),
        ("i...->i", [(2, 3, 2)]),
        ("", [()]),
        (",", [(), ()]),
        ("i,j", [(2,), (3,)]),
        ("ij,ij->ij", [(2, 1), (1, 3)]),
        ("ij,jk", [(2, 1), (3, 2)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("b A, A a", [(2, 3), (3, 4)]),
        ("i...j,...j", [(2, 3, 1, 4), (5, 4)]),
        ("...i,...i->", [(2, 3), (4, 1, 3)]),
        ("i,j->...ji", [(2,), (3,)]),
        ("ii,i,ij,k->k", [(2, 2), (2,), (2, 3), (4,)]),
        ("ab,cd,bc,de,ea", [(2, 3), (4, 5), (3, 4), (5, 2), (2, 2)]),
    ],
)
def test_einsum_is_torchs(equation, shapes):
    operands = [pairnn.randn(shape, dtype=torch.float64) for shape in shapes]
    expected = from_complex(torch.einsum(equation, *map(to_complex, operands)))
    assert_close(pairnn.einsum(equation, *operands), expected)
    assert_close(pairnn.einsum(equation, operands), expected)


def test_einsum_leaves_every_letter_to_the_user():
    x = pairnn.randn(2, 2)
    terms = [ascii_letters[k : k + 2] for k in range(51)]
    assert_close(pairnn.einsum(",".join(terms), x, *[pairnn.eye(2)] * 50), x.transpose(0, 1))


def test_einsum_sublists():
    x, y = pairnn.randn(4, 2, 3), pairnn.randn(3, 5)
    assert_close(pairnn.einsum(x, [..., 0, 1], y, [1, 30]), pairnn.matmul(x, y))
    assert_close(pairnn.einsum(y, [0, 1], [1, 0]), y.transpose(0, 1))


@pytest.mark.parametrize("equation", ["i,j,k,ij,jk", "ij,kl,jk,l", "ij,jk,k", "bi,bj,ij->b"])
def test_einsum_forms_no_large_intermediate(equation):
    operands = [pairnn.randn([30] * len(term)) for term in equation.split("->")[0].split(",")]
    with Largest() as largest:
        pairnn.einsum(equation, *operands)
    assert 0 < largest.size <= 2 * max(x.nbytes for x in operands)


def test_a_diagonal_matrix_is_never_made_dense():
    diagonal, dense = pairnn.randn(200), pairnn.randn(200, 3)
    with Largest() as largest:
        root = pairnn.sqrt(diagonal)
        total, result = pairnn.sum(root), pairnn.einsum("i,ij->ij", root, dense)
    assert largest.size <= 2 * dense.nbytes
    assert_close(result, pairnn.matmul(pairnn.diag_embed(root), dense))
    assert_close(total, pairnn.trace(pairnn.diag_embed(root)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "multiply", [pairnn.mul, pairnn.matmul, lambda x, y: pairnn.einsum("i,i", x, y)]
)
def test_bfloat16_keeps_a_small_imaginary_part(multiply):
    x = torch.tensor([[16, 0.03]], dtype=torch.bfloat16)
    assert multiply(x, x).flatten()[1].item() == pytest.approx(0.96, rel=0.01)


def test_autocast_takes_mixed_dtypes(device):
    x = pairnn.randn(3, 3)
    with torch.autocast(device.type, torch.bfloat16):
        assert pairnn.matmul(x, x.bfloat16()).dtype == torch.float32
        assert pairnn.einsum("ij,jk", x.bfloat16(), x).dtype == torch.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: pairnn.matmul(x, x), ValueError, r"\(3, 2\) and \(3, 2\)"),
        (lambda x: pairnn.matmul(x, x[0, 0]), ValueError, r"\(3, 2\) and \(\)"),
        (lambda x: pairnn.matmul(x, x[0].double()), TypeError, "torch.float64"),
        (
            lambda x: pairnn.matmul(pairnn.ones(3, 1, 1), pairnn.ones(2, 1, 1)),
            ValueError,
            "do not broadcast",
        ),
        (lambda x: pairnn.einsum("ijk", x), ValueError, "pair axis takes no subscript"),
        (lambda x: pairnn.einsum("ij,jk", x), ValueError, "takes 2 operands, not 1"),
        (lambda x: pairnn.einsum("ij,jk", x, x), ValueError, r"'j'.*\[\(3, 2\), \(3, 2\)\]"),
        (lambda x: pairnn.einsum("ii", x[:1]), ValueError, "'i'"),
        (lambda x: pairnn.einsum("i.", x), ValueError, "at most one ellipsis"),
        (lambda x: pairnn.einsum("ij->k", x), ValueError, "output subscript 'k'"),
        (lambda x: pairnn.einsum("ij->ii", x), ValueError, "only once"),
        (lambda x: pairnn.einsum(x, "ij"), ValueError, "list of integers"),
        (lambda x: pairnn.einsum(None, x), TypeError, "must be a str"),
        (lambda x: pairnn.vdot(x, x), ValueError, "vectors of one length"),
        (lambda x: pairnn.outer(x[0], x), ValueError, "`vec2`"),
        (lambda x: pairnn.adjoint(x[0]), ValueError, "must be a matrix"),
        (lambda x: pairnn.trace(x[0]), ValueError, "2 axes"),
        (lambda x: pairnn.diagonal(x, 0, 0, 2), IndexError, "pair axis"),
        (lambda x: pairnn.diag_embed(x[0, 0]), ValueError, "single pair"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(pairnn.ones(3, 2))
