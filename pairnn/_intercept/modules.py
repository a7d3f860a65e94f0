"""Knowing which of a model's modules are running, so that a message can name the place."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import nn


def label(path: str, module: nn.Module) -> str:
    """A module as messages name it."""
    return f"{path or 'the model'} ({type(module).__name__})"


class RunningModules:
    """In a `with` block, `stack` holds the path of each running module, and the module.

    The outermost comes first. After an error that nothing in the model caught, it still shows where
    that was raised. A subclass can act in `entered` and `left`.
    """

    def __init__(self, model: nn.Module) -> None:
        self.model, self.stack = model, list[tuple[str, nn.Module]]()
        self._hooks = ExitStack()

    @property
    def innermost(self) -> tuple[str, nn.Module]:
        return self.stack[-1] if self.stack else ("", self.model)

    @property
    def place(self) -> str:
        return label(*self.innermost)

    def entered(self, path: str, module: nn.Module, args: tuple[Any, ...]) -> None:
        """Called before the module's own hooks."""

    def left(self, path: str, module: nn.Module, output: Any) -> None:
        """Called after the module's own hooks."""

    def _enter(self, path: str, module: nn.Module, args: tuple[Any, ...]) -> None:
        self.stack.append((path, module))
        self.entered(path, module, args)

    def _leave(self, path: str, module: nn.Module, args: Any, output: Any) -> None:
        while self.stack.pop()[1] is not module:
            pass  # a module inside this one raised an error, which this one caught
        self.left(path, module, output)

    def __enter__(self) -> Any:
        with ExitStack() as hooks:
            for path, module in self.model.named_modules():
                if getattr(module, "is_relay", False):  # to a user, it is part of its batch norm
                    continue
                enter, leave = partial(self._enter, path), partial(self._leave, path)
                hooks.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                hooks.enter_context(module.register_forward_hook(leave))
            self._hooks = hooks.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._hooks.close()
