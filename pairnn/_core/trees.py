"""Walking the nested tuples, lists, dicts and slices in which calls take and return values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from torch import Tensor


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`function` of each leaf, in the same nesting."""
    if isinstance(tree, (tuple, list)):
        items = [map_leaves(function, item) for item in tree]
        if hasattr(tree, "_fields"):
            return type(tree)(*items)
        return tuple(items) if isinstance(tree, tuple) else items
    if isinstance(tree, dict):
        mapped = {key: map_leaves(function, item) for key, item in tree.items()}
        if isinstance(tree, defaultdict):
            return type(tree)(tree.default_factory, mapped)
        return type(tree)(mapped)
    if isinstance(tree, slice):
        return slice(*map_leaves(function, (tree.start, tree.stop, tree.step)))
    return function(tree)


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return map_leaves(lambda x: function(x) if isinstance(x, Tensor) else x, tree)


def leaves(tree: Any, kind: Any = Tensor) -> list[Any]:
    """The leaves of type `kind`, in order."""
    if isinstance(tree, dict):
        tree = list(tree.values())
    elif isinstance(tree, slice):
        tree = tree.start, tree.stop, tree.step
    if isinstance(tree, (tuple, list)):
        return [leaf for branch in tree for leaf in leaves(branch, kind)]
    return [tree] if isinstance(tree, kind) else []
