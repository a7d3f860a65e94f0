"""Running a file in ONNX Runtime beside its model."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from .._core.trees import held, map_held
from .._core.view import is_complex, pair_of
from . import _runtime
from ._report import percent
from ._trials import Inputs, Inventor, Trial, stream_arguments

Array = np.ndarray[Any, Any]
Outputs = list[list[Array]]
"""For each call of a trial, its outputs."""
Case = tuple[Trial, Outputs]
"""A trial, with the model's answers."""

_NOTHING = "Nothing was written."
_WRONG_GRAPH = (
    "If `dynamic_shapes` is the cause, the exporter took something about a size for fixed, such as "
    "a size of 1 in the example, `int(size)`, or a branch or loop on it. Change that, or give the "
    "sizes that you need as `torch.export.Dim.DYNAMIC(min=..., max=...)`. If the difference is "
    f"small enough for you, raise `tolerance`. {_NOTHING}"
)


class Checker:
    """Gives a model and a file the same calls. For a stream, `state` is the one it starts with."""

    def __init__(
        self, model: nn.Module, program: ExportedProgram, state: tuple[Tensor, ...] | None
    ) -> None:
        self.model, self.state = model, state
        self.layout, self.names = program.call_spec, program.graph_signature.user_inputs

    def cases(self, trials: Iterable[Trial]) -> Iterator[Case]:
        for trial in trials:
            try:
                expected = self._in_torch(trial)
            except Exception:
                if trial.invented:  # a model need not take every size or value
                    continue
                raise
            yield trial, expected

    def error(self, path: Path, cases: Sequence[Case]) -> float:
        session = _load(path)
        errors = [_errors(self._in_file(session, trial), expected) for trial, expected in cases]
        return float(np.max(errors, initial=0))

    def require(
        self, path: Path, cases: Sequence[Case], tolerance: float, others: Sequence[Case]
    ) -> float:
        """The worst error on `cases`. The file is refused if it is wrong on them or on `others`."""
        session, worst = _load(path), []
        for trial, expected in (*cases, *others):
            errors = _errors(self._in_file(session, trial), expected)
            worst.append(errors.max(initial=0))
            if worst[-1] == math.inf:
                fault = "gives other shapes than the model, or NaN or infinity where that does not,"
            elif trial.only_finite or self._explains(trial, expected, errors - tolerance):
                continue
            else:
                fault = f"is {percent(worst[-1])} from the model"
            raise ValueError(
                f"to_onnx: in ONNX Runtime, the file {fault} on {trial.where}. {_WRONG_GRAPH}"
            )
        return float(max(worst[: len(cases)]))

    def require_no_memory(self, trial: Trial) -> None:
        """Refuse a model that remembers its calls, since its file would not."""
        first = Trial(trial.where, [trial.runs[0][:1]])
        answers = []
        with buffers_restored(self.model):
            for _ in range(3):  # the first call may fill a cache
                with torch.random.fork_rng([x.device for x in held(first.runs) if x.is_cuda][:1]):
                    answers.append(self._calls(first))
        if _errors(answers[2], answers[1]).max(initial=0) > 1e-3:
            raise ValueError(
                "to_onnx: the model gives another answer when it is called again, so it keeps a "
                "state that the file would freeze. Make that state an input and an output, or "
                f"export a `Stream` of the offline model. {_NOTHING}"
            )

    def feeds(self, path: Path, trial: Trial) -> list[dict[str, Array]]:
        """What the file is given in each call. For a stream, that includes the state."""
        return [feed for feed, _ in self._exchanges(_load(path), trial)]

    def _explains(self, trial: Trial, expected: Outputs, excess: Array) -> bool:
        """Whether a nudge of the input moves the model itself that far, as at a phase's jump."""
        inventor, slack = Inventor(), np.zeros_like(excess)

        def nudged(x: Tensor) -> Tensor:
            return x * (1 + max(1e-5, torch.finfo(x.dtype).eps) * inventor.noise(x))

        for _ in range(3):
            if (excess > slack).any():
                moved = _errors(self._in_torch(trial.mapped(nudged)), expected)
                slack = np.maximum(slack, 3 * np.nan_to_num(moved, posinf=0))
        return bool((excess <= slack).all())

    def _in_torch(self, trial: Trial) -> Outputs:
        with buffers_restored(self.model), warnings.catch_warnings():
            if trial.invented:
                warnings.simplefilter("ignore")
            return self._calls(trial)

    @torch.no_grad()
    def _calls(self, trial: Trial) -> Outputs:
        answers = []
        for run in trial.runs:
            state = self.state
            for inputs in run:
                result = self.model(*map_held(torch.clone, self._arguments(inputs, state)))
                flat = [y for y in self.layout.out_spec.flatten_up_to(result) if y is not None]
                state = None if state is None else result[1]
                answers.append([_array(y) for y in flat[: len(flat) - len(state or ())]])
        return answers

    def _arguments(self, inputs: Inputs, state: Any) -> Inputs:
        return inputs if state is None else stream_arguments(inputs, state)

    def _in_file(self, session: Any, trial: Trial) -> Outputs:
        return [outputs for _, outputs in self._exchanges(session, trial)]

    def _exchanges(
        self, session: Any, trial: Trial
    ) -> Iterator[tuple[dict[str, Array], list[Array]]]:
        names, kept = [x.name for x in session.get_inputs()], len(self.state or ())
        for run in trial.runs:
            state = [_array(x) for x in self.state or ()]
            for inputs in run:
                flat = self.layout.in_spec.flatten_up_to((self._arguments(inputs, self.state), {}))
                # The exporter names what stays an input, and gives a constant's value instead.
                given = [x for x, name in zip(flat, self.names, strict=True) if _is_input(x, name)]
                arrays = [*map(_array, given[: len(given) - kept]), *state]
                feed = dict(zip(names, arrays, strict=True))
                try:
                    outputs = session.run(None, feed)
                except Exception as error:  # the runtime's errors have no narrower base
                    raise ValueError(
                        f"to_onnx: ONNX Runtime cannot run the file on {trial.where}, although the "
                        f"model runs. {_WRONG_GRAPH} The runtime said: {error}"
                    ) from error
                state = outputs[len(outputs) - kept :]
                yield feed, outputs[: len(outputs) - kept]


def _is_input(x: Any, name: Any) -> bool:
    return isinstance(name, str) and not isinstance(x, str)


def _load(path: Path) -> Any:
    try:
        return _runtime.session(path)
    except Exception as error:
        raise ValueError(
            "to_onnx: ONNX Runtime cannot load the file, so it cannot be checked. It lacks many "
            f"operators outside float32, in which case call model.float(). {_NOTHING} "
            f"The runtime said: {error}"
        ) from error


@contextmanager
def buffers_restored(model: nn.Module) -> Iterator[None]:
    saved = [
        (module, name, x, x.detach().clone())
        for module in model.modules()
        for name, x in module.named_buffers(recurse=False)
    ]
    try:
        yield
    finally:
        for module, name, x, values in saved:
            if not torch.equal(x, values):
                x.data = values
            if getattr(module, name) is not x:
                setattr(module, name, x)


def _array(x: Any) -> Array:
    if not isinstance(x, Tensor):
        return np.asarray(x)
    x = pair_of(x) if is_complex(x) else x
    return (x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True).copy()


def _errors(actual: Outputs, expected: Outputs) -> Array:
    """The relative error of each output over all calls, where the model's values are finite.

    It is infinite if the shapes differ or the file's values are not finite.
    """
    if [[y.shape for y in call] for call in actual] != [[y.shape for y in c] for c in expected]:
        return np.full(len(expected[0]), math.inf)
    errors = []
    for index in range(len(expected[0])):
        got, wanted = (
            np.concatenate([call[index].ravel() for call in calls]).astype(np.float64)
            for calls in (actual, expected)
        )
        got, wanted = got[np.isfinite(wanted)], wanted[np.isfinite(wanted)]
        if not np.isfinite(got).all():
            errors.append(math.inf)
        elif (difference := np.linalg.norm(got - wanted)) == 0:
            errors.append(0.0)
        else:
            errors.append(float(difference / (np.linalg.norm(wanted) or difference)))
    return np.array(errors)
