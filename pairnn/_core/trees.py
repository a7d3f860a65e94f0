"""Walking the nested tuples, lists and dicts in which calls take and return their tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor


def leaves(tree: Any, kind: Any = Tensor) -> Iterator[Any]:
    """The values of type `kind`, in order."""
    if isinstance(tree, kind):
        yield tree
    elif isinstance(tree, (tuple, list, dict)):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch, kind)


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    """`function` of each leaf, in the same nesting. A subclass of tuple or list is a leaf."""
    if isinstance(tree, dict):
        return {key: map_tree(function, value) for key, value in tree.items()}
    if type(tree) in (tuple, list):
        return type(tree)([map_tree(function, branch) for branch in tree])
    return function(tree)
