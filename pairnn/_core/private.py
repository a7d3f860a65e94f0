"""Everything that pairnn takes from torch's private API, or from its retiring TorchScript.

A release of torch may drop any of these names. A question then gets the answer that closes the fast
paths, and a feature that cannot do without one raises an error when it is used.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

F = TypeVar("F")

MISSING: list[str] = []
"""The names that were looked for, and that this torch lacks."""


def _find(name: str, otherwise: Any = None) -> Any:
    """The object called `"module:attribute"`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        MISSING.append(name)
        return otherwise


def refusal(name: str, feature: str) -> Callable[..., Any]:
    """What stands in for a missing name that `feature` cannot do without."""

    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(
            f"{feature} needs {name.replace(':', '.')}, which torch {torch.__version__} no longer "
            "has. Upgrade pairnn, or install one of the versions of torch that its README names."
        )

    return refuse


def _need(name: str, feature: str) -> Any:
    return _find(name, refusal(name, feature))


EXTENSION_FILE: str | None = _find("torch._C:__file__")
"""The library through which torch's C functions are found."""

# Questions that decide whether a fast path is legal.

in_transform: Callable[[], bool] = _find("torch._C:_are_functorch_transforms_active", lambda: True)
"""Whether a transform of `torch.func` is running."""

is_batched_gradient: Callable[[Tensor], bool] = _find(
    "torch._C:_functorch.is_legacy_batchedtensor", lambda _: True
)
"""Whether `is_grads_batched` made this tensor."""

dispatch_mode_count: Callable[[], int] = _find("torch._C:_len_torch_dispatch_stack", lambda: 1)

is_jit_tracing: Callable[[], bool] = _find("torch.jit:is_tracing", lambda: False)
"""Whether TorchScript's tracer is running, as under `torch.onnx.export(dynamo=False)`."""

_knows_dual_level = _find("torch.autograd.forward_ad:_current_level") is not None
_graph_task = _find("torch._C:_current_graph_task_id", lambda: 0)
_dispatch_modes = _find("torch.utils._python_dispatch:_get_current_dispatch_mode_stack")
_caching_modes = tuple(
    _find(f"torch.utils.checkpoint:_{name}TorchDispatchMode", object)
    for name in ("Caching", "Cached")
)


def in_forward_ad() -> bool:
    return not _knows_dual_level or forward_ad._current_level >= 0


def in_backward_pass() -> bool:
    return _graph_task() >= 0


def in_selective_checkpoint() -> bool:
    return not _dispatch_modes or any(isinstance(m, _caching_modes) for m in _dispatch_modes())


HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
"""The attributes in which a module keeps its hooks, which torch has no public way to list."""

_global_hooks = [_find(f"torch.nn.modules.module:_global{name}", True) for name in HOOKS]


def is_hooked(module: nn.Module) -> bool:
    """Whether a call of this module may run more than its `forward`."""
    return any(_global_hooks) or any([getattr(module, name, True) for name in HOOKS])  # noqa: C419


def constant_to_compiler(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without importing the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


# Classes. Where one is missing, nothing is an instance of what stands in for it.


class _Absent(nn.Module):
    pass


ScriptModule: Any = _find("torch.jit:ScriptModule", _Absent)
BatchNormBase: Any = _find("torch.nn.modules.batchnorm:_BatchNorm", _Absent)
NormBase: Any = _find("torch.nn.modules.batchnorm:_NormBase", _Absent)

WRAPPED_NAMES = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
"""The names under which `torch.compile`, `checkpoint_wrapper` and FSDP keep the module inside."""

_DISPATCH_MODE = "torch.utils._python_dispatch:TorchDispatchMode"
DispatchMode: Any = _find(_DISPATCH_MODE) or type(
    "DispatchMode", (), {"__init__": refusal(_DISPATCH_MODE, "Listing the kernels that run")}
)


# What the view, and the tools that are built on it, cannot do without.

_VIEW = "pairnn.Complex"

no_interception = _need("torch._C:DisableTorchFunction", _VIEW)
"""A block in which calls go straight to torch, past every mode and subclass."""

untraced = _need("torch.utils._python_dispatch:_disable_current_modes", _VIEW)
"""A block whose calls are carried out, even while a compiler or exporter is tracing."""

function_modes = _need("torch.overrides:_get_current_function_mode_stack", "Following a model")
_forward_grad_enabled = _need("torch._C:_is_fwd_grad_enabled", _VIEW)
_wrapper_subclass = _need("torch:Tensor._make_wrapper_subclass", _VIEW)


def maybe_in_custom_function() -> bool:
    """True in the `forward` of an `autograd.Function`, and in inference mode."""
    return not _forward_grad_enabled()


def empty_shell(kind: Any, dtype: torch.dtype, like: Tensor) -> Any:
    """A tensor of class `kind` with no memory. Sizes of 1 put no demand on symbolic ones."""
    sizes, device, requires_grad = [1] * (like.ndim - 1), like.device, like.requires_grad
    return _wrapper_subclass(kind, sizes, dtype=dtype, device=device, requires_grad=requires_grad)


@cache
def hide_from_dynamo(kind: Any) -> None:
    """Have Dynamo break its graph at a tensor of this class, and not take it for a native one."""
    name = "torch._dynamo:config.nontraceable_tensor_subclasses.add"
    _need(name, _VIEW)(kind)


def take_as_constant(x: Tensor) -> bool:
    """If `x` has values although the compiler is tracing, have it accepted, and say so."""
    feature = "Compiling a converted model"
    mode = _need("torch._guards:detect_fake_mode", feature)()
    if mode is None or _need("torch._subclasses.fake_tensor:is_fake", feature)(x):
        return False
    mode.allow_non_fake_inputs = True  # the mode lives as long as this one compilation
    return True


CALL_WITH_HOOKS = "_call_impl"
"""The method to which `nn.Module.__call__` leaves the hooks and `forward`."""
COMPILED_CALL = "_compiled_call_impl"
"""The attribute in which `nn.Module.compile` leaves what takes that method's place."""


# The entry points of the parts of torch that never ask `__torch_function__`, as (owner, attribute).


def _entry_point(owner: str, attribute: str) -> tuple[Any, str] | None:
    found = _find(f"{owner}.{attribute}" if ":" in owner else f"{owner}:{attribute}")
    return found and (_find(owner), attribute)


SCRIPT_CALL = _entry_point("torch.jit:ScriptFunction", "__call__")
ADD_BATCH_DIM = _entry_point("torch._functorch.vmap", "_add_batch_dim")
REMOVE_BATCH_DIM = _entry_point("torch._functorch.vmap", "_remove_batch_dim")
CHECKPOINT_FRAME = _entry_point("torch.utils.checkpoint", "_CheckpointFrame")


def python_source(scripted: Any) -> Callable[..., Any] | None:
    """The function that a scripted one was made from, which torch keeps for its own compiler."""
    return getattr(scripted, "_torchdynamo_inline", None)


def is_torchs_own(function: type) -> bool:
    """Whether torch reaches into the nodes that this `autograd.Function` makes."""
    is_torchs = function.__module__.partition(".")[0] == "torch"
    return is_torchs and function.__name__ in ("BackwardHookFunction", "_NoopSaveInputs")


negated_view: Callable[[Tensor], Tensor] = _need("torch:_neg_view", _VIEW)
"""`-x` over the same memory, as `z.conj().imag` is."""


def graph_breaker() -> Callable[..., None]:
    """A function of `msg`. Where Dynamo meets it, its graph ends or `fullgraph=True` raises."""
    return _need("torch._dynamo:graph_break", "Compiling a converted model")


def write_count(x: Tensor) -> int:
    """A number that grows whenever `x`, or a view of it, is changed in place."""
    return x._version
