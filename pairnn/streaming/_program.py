"""The torch calls of one replay, written out as a Python function.

Working out windows and sizes takes longer than the arithmetic of a short chunk, and comes to the
same calls for every chunk of one shape.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._core.trees import leaves
from .._intercept import Interceptor, name_of

Program = Callable[..., list[Tensor]]


def written_out(function: Program, inputs: list[Tensor]) -> tuple[Program, list[Tensor]]:
    """A function that makes the calls which this one makes on `inputs`, and the result for those.

    No tensor may be among the inputs twice, and nothing that `function` does may depend on values.
    """
    writer = _Writer()
    lines = [f"def program({', '.join(map(writer.target, inputs))}):"]
    with writer:
        outputs = function(*inputs)
    ending = f" return {writer.source(outputs)}"
    finished = defaultdict(list)
    for name, number in writer.last_use.items():
        finished[number].append(name)
    for number, line in enumerate(writer.lines):
        lines += [f" {line}", *[f" del {name}" for name in finished[number]]]
    # The text holds only names made here. Every value comes from `constants`.
    exec(compile("\n".join([*lines, ending]), "<stream>", "exec"), writer.constants)
    return writer.constants.pop("program"), outputs


class _Writer(Interceptor):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.names: dict[int, str] = {}
        self.last_use: dict[str, int] = {}
        self.alive: list[Tensor] = []  # so that no id is used twice

    def intercept(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if leaves(result) or name_of(function) == "__setitem__":
            given = [*map(self.source, args), *[f"{k}={self.source(x)}" for k, x in kwargs.items()]]
            call = f"{self.source(function)}({', '.join(given)})"
            self.lines.append(f"{self.target(result)} = {call}")
        return result

    def target(self, x: Any) -> str:
        """Where to assign a result, with a new name for each of its tensors."""
        if isinstance(x, (tuple, list)):
            return f"[{', '.join(map(self.target, x))}]"
        if not isinstance(x, Tensor):
            return "_"
        self.names[id(x)] = f"v{len(self.alive)}"
        self.alive.append(x)
        return self.names[id(x)]

    def source(self, x: Any) -> str:
        if isinstance(x, Tensor) and id(x) in self.names:
            self.last_use[self.names[id(x)]] = len(self.lines)
            return self.names[id(x)]
        if isinstance(x, (tuple, list)) and leaves(x):
            items = "".join(f"{self.source(item)}, " for item in x)
            return f"({items})" if isinstance(x, tuple) else f"[{items}]"
        self.constants[name := f"c{len(self.constants)}"] = x
        return name
