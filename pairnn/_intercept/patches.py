"""Replacing some of torch's functions for a while, where torch offers no hook."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import ClassMethodDescriptorType
from typing import Any, NamedTuple


class Patch(NamedTuple):
    """`replacement(original, *args, **kwargs)` stands in for `owner.name`.

    For a method, both take the instance or the class first.
    """

    owner: Any
    name: str
    replacement: Callable[..., Any]


class Patches:
    """A block in which the patches are in place. Blocks may nest, and overlap between threads.

    The whole process sees a patch, so a call goes to the original unless `applies()` is true on its
    thread.
    """

    def __init__(self, applies: Callable[[], bool], *patches: Patch) -> None:
        self._applies, self._patches = applies, patches
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def _stand_in(self, patch: Patch) -> Any:
        original = inspect.getattr_static(patch.owner, patch.name)
        of_class = isinstance(original, (classmethod, ClassMethodDescriptorType))

        def unbound(cls: type, /, *args: Any, **kwargs: Any) -> Any:
            return original.__get__(None, cls)(*args, **kwargs)

        function = unbound if of_class else original

        def call(*args: Any, **kwargs: Any) -> Any:
            if self._applies():
                return patch.replacement(function, *args, **kwargs)
            return function(*args, **kwargs)

        return classmethod(call) if of_class else call

    def _install(self, patch: Patch) -> None:
        owner, name, stand_in = patch.owner, patch.name, self._stand_in(patch)
        if name in vars(owner):
            self._undo.callback(setattr, owner, name, vars(owner)[name])
        else:  # it is inherited
            self._undo.callback(delattr, owner, name)
        setattr(owner, name, stand_in)

    def __enter__(self) -> None:
        with self._lock:
            for patch in () if self._users else self._patches:
                self._install(patch)
            self._users += 1

    def __exit__(self, *error: Any) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()
