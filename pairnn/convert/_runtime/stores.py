"""The one home of a converted module's parameters and buffers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from ..._core.view import Complex, is_complex, view_of
from ..._tensor.boundary import from_complex, from_real, to_complex
from ..._view.routing import is_on_pairs
from .declared import Kind, by_rank, undeclared

STORES = "_parameters", "_buffers"


class Store(dict[str, Any]):
    """Stands in for a module's dict of parameters, or of buffers.

    A complex tensor is held as a pair, and has its name in `pairs`. The model's own code sees it as
    a view. A float tensor that is assigned from outside is declared by the one that it replaces.
    """

    def __init__(self, tensors: Any = (), pairs: Iterable[str] = (), ranks: Any = ()) -> None:
        super().__init__(tensors)
        self.pairs = set(pairs)
        self.ranks: dict[str, int] = dict(ranks)
        """The logical rank of what each name held before it was set to None."""

    @classmethod
    def of(cls, store: dict[str, Any]) -> Store:
        """From a dict that holds a `Complex` for each complex tensor."""
        views = {name: x.stored for name, x in dict.items(store) if isinstance(x, Complex)}
        return cls(dict(dict.items(store)) | views, [*views, *getattr(store, "pairs", ())])

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        seen_as_complex = name in self.pairs and value is not None and is_on_pairs()
        return view_of(value) if seen_as_complex else value

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(value, nn.Parameter) and is_complex(value) and not is_on_pairs():
            raise TypeError(
                f"{name}: a converted model holds pairs, so it could not train this complex "
                "parameter. Assign torch.nn.Parameter(pairnn.from_complex(values))."
            )
        if is_complex(value):
            self.put(name, from_complex(value), True)
        elif value is None:
            if (rank := self._rank(name)) is not None:
                self.ranks[name] = rank
            self.put(name, None, name in self.pairs)
        elif is_on_pairs() and not isinstance(value, nn.Parameter):  # FSDP swaps in whole pairs
            self.put(name, value, False)
        else:
            self.put(name, value, self._is_pair(name, value))

    def put(self, name: str, value: Tensor | None, is_pair: bool) -> None:
        if is_pair != (name in self.pairs):
            self.pairs = self.pairs ^ {name}
        super().__setitem__(name, value)

    def _rank(self, name: str) -> int | None:
        old = super().get(name)
        return self.ranks.get(name) if old is None else old.ndim - (name in self.pairs)

    def _is_pair(self, name: str, x: Tensor) -> bool:
        if name not in self or not x.is_floating_point():
            return False
        rank = self._rank(name)
        kind = undeclared(x) if rank is None else by_rank(x, {rank}, {rank})
        if kind is Kind.UNDECLARED and isinstance(x, nn.Parameter):  # it was sharded, or is new
            return name in self.pairs
        if kind is Kind.UNDECLARED:
            raise TypeError(
                f"{name}: a tensor of shape {tuple(x.shape)} may be real or a pair, and what it "
                "replaces does not show which. For a pair, assign pairnn.as_complex of it. For a "
                "real tensor, delete the buffer and register it again."
            )
        return kind is Kind.PAIR

    def fit(self, name: str, x: Tensor) -> Tensor:
        """The entry `x` of a state dict as this one is held, which may first turn complex."""
        old, is_pair = super().get(name), name in self.pairs
        if old is None or not old.is_floating_point():
            return x
        is_buffer, shape = not isinstance(old, nn.Parameter), old.shape[: old.ndim - is_pair]
        if is_complex(x) and (is_pair or is_buffer):
            x = from_complex(x)
        if is_buffer and is_pair and x.shape == shape:
            return from_real(x.to(old.dtype))
        if is_buffer and not is_pair and x.shape == (*shape, 2):
            self.turn_complex(name)
        return x

    def turn_complex(self, name: str) -> None:
        self.put(name, from_real(super().__getitem__(name)), True)

    def items(self) -> Any:
        return [(name, self[name]) for name in self] if is_on_pairs() else super().items()

    def copy(self) -> Store:
        return type(self)(dict.items(self), self.pairs, self.ranks)

    def __reduce__(self) -> Any:
        return type(self), (list(dict.items(self)), self.pairs, self.ranks)


def stores_of(module: nn.Module) -> list[Store]:
    return [store for name in STORES if isinstance(store := getattr(module, name), Store)]


def use_stores(module: nn.Module, kind: type[Store]) -> None:
    """Move the tensors of a copy, which has a view for each complex one, into their homes."""
    for name in STORES:
        object.__setattr__(module, name, kind.of(getattr(module, name)))
    module.register_load_state_dict_pre_hook(fit_state)


def fit_state(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Lets `load_state_dict` take complex tensors, and buffers that have changed their kind."""
    for store in stores_of(module):
        for name in list(store):
            if isinstance(state.get(prefix + name), Tensor):
                state[prefix + name] = store.fit(name, state[prefix + name])


def drop_views(module: nn.Module) -> None:
    """Make native tensors of the views that a call has left in plain attributes."""
    for name, x in list(vars(module).items()):
        if isinstance(x, Complex):
            object.__setattr__(module, name, to_complex(x))
