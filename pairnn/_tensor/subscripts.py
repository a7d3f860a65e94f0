"""The bookkeeping of `einsum`: reading an equation, and choosing the order of contraction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import torch
from torch import Tensor

Term = list[str]
"""One label for each axis: a letter, or `".1"`, `".2"`... for an ellipsis' axes from the right."""

Shapes = Sequence[tuple[int, ...]]

_LETTERS = ascii_uppercase + ascii_lowercase
_DYNAMIC_SIZE = 64  # what a size that is not known yet counts as


def _spell_sublist(sublist: Any) -> str:
    if not isinstance(sublist, (list, tuple)) or any(
        label is not Ellipsis and label not in range(len(_LETTERS)) for label in sublist
    ):
        raise ValueError(
            "einsum: without an equation, each operand must be followed by a list of "
            f"integers from 0 to {len(_LETTERS) - 1} or Ellipsis, but got {sublist!r}."
        )
    return "".join(["..." if label is Ellipsis else _LETTERS[label] for label in sublist])


def arguments(first: Any, rest: Sequence[Any]) -> tuple[str, list[Any]]:
    """The equation and the operands, from any of the ways to call `torch.einsum`."""
    if isinstance(first, str):
        listed = len(rest) == 1 and isinstance(rest[0], (list, tuple))
        return first, list(rest[0] if listed else rest)
    if not isinstance(first, Tensor):
        raise TypeError(f"einsum: `equation` must be a string, but got {type(first).__name__}.")
    equation = ",".join([_spell_sublist(sublist) for sublist in rest[::2]])
    if rest and len(rest) % 2 == 0:
        return f"{equation}->{_spell_sublist(rest[-1])}", [first, *rest[1:-1:2]]
    return equation, [first, *rest[1::2]]


def _labels(text: str, hidden: int) -> Term:
    """The labels of one term, whose ellipsis, if it has one, stands for `hidden` axes."""
    before, ellipsis, after = text.partition("...")
    if any(letter not in _LETTERS for letter in before + after):
        raise ValueError(f"einsum: {text!r} must consist of letters and at most one ellipsis.")
    return [*before, *[f".{k}" for k in range(hidden if ellipsis else 0, 0, -1)], *after]


def _check_sizes(equation: str, terms: Sequence[Term], shapes: Shapes) -> None:
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            # Size 1 broadcasts between operands, but not along a diagonal.
            if size != shape[term.index(label)] or (size != 1 and sizes.get(label, size) != size):
                raise ValueError(
                    f"einsum: the sizes of {'...' if label[0] == '.' else label!r} in {equation!r} "
                    f"do not agree: the operands have logical shapes {list(shapes)}."
                )
            if size != 1:
                sizes[label] = size


def parse(equation: str, shapes: Shapes) -> tuple[list[Term], Term]:
    """The labels of each operand and of the output, checked against the logical shapes."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(shapes):
        raise ValueError(f"einsum: {equation!r} takes {len(texts)} operands, not {len(shapes)}.")
    terms, hidden = [], 0
    for text, shape in zip(texts, shapes, strict=True):
        unnamed = len(shape) - len(text.replace("...", ""))
        terms.append(_labels(text, unnamed))
        if len(terms[-1]) != len(shape):
            raise ValueError(
                f"einsum: the subscripts {text!r} do not fit an operand of logical shape {shape}. "
                "The pair axis takes no subscript."
            )
        hidden = max(hidden, unnamed)
    _check_sizes(equation, terms, shapes)
    if not arrow:
        right = "..." + "".join([letter for letter in _LETTERS if left.count(letter) == 1])
    output = _labels(right, hidden)
    for label in output:
        if output.count(label) > 1 or not any(label in term for term in terms):
            raise ValueError(
                f"einsum: output subscript {label!r} of {equation!r} must come from an operand, "
                "and appear in the output only once."
            )
    return terms, output


def _distinct(terms: Sequence[Term]) -> Term:
    return list({label: None for term in terms for label in term})


def spell(terms: Sequence[Term], output: Term) -> str:
    """An equation for `torch.einsum`. Letters are dealt afresh, so no label can clash."""
    letters = {label: _LETTERS[-1 - k] for k, label in enumerate(_distinct(terms))}
    words = ["".join([letters[label] for label in term]) for term in (*terms, output)]
    return ",".join(words[:-1]) + "->" + words[-1]


def planning_sizes(terms: Sequence[Term], shapes: Shapes) -> dict[str, int]:
    """Each label's size as a plain integer: comparing a dynamic size would constrain it."""
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            sizes[label] = max(sizes.get(label, 0), size if _is_static(size) else _DYNAMIC_SIZE)
    return sizes


def _is_static(size: int) -> bool:
    if not torch.compiler.is_compiling():
        return isinstance(size, int)
    # Imported late: it brings in SymPy, which only the compilers need.
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return has_static_value(size)


def next_contraction(
    terms: Sequence[Term], output: Term, sizes: dict[str, int]
) -> tuple[int, int, Term]:
    """The two terms to contract now, the larger one first, and the labels of their result.

    The choice is greedy: outer products last, then the smallest result, then the least work.
    """

    def volume(term: Term) -> int:
        return math.prod([sizes[label] for label in term])

    def kept(i: int, j: int) -> Term:
        if len(terms) == 2:
            return output
        needed = _distinct([output, *[term for k, term in enumerate(terms) if k not in (i, j)]])
        return [label for label in _distinct([terms[i], terms[j]]) if label in needed]

    def cost(i: int, j: int) -> tuple[bool, int, int]:
        is_outer = not any(label in terms[j] for label in terms[i])
        return is_outer, volume(kept(i, j)), volume(_distinct([terms[i], terms[j]]))

    i, j = 0, 1
    for second in range(2, len(terms)):
        for first in range(second):
            if cost(first, second) < cost(i, j):
                i, j = first, second
    if volume(terms[i]) < volume(terms[j]):
        i, j = j, i
    return i, j, kept(i, j)
