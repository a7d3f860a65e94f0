"""What the functions and tensor methods of a real model do to complex values.

A rule is handed the function that was called, and its arguments: a `Complex` view for each complex
value, beside real tensors. It equals the function on every real input, not just on likely ones.
Names are written as in `pairnn._view.kinds`, and each serves for its in-place twin too.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...._core.layout import block_weight, join, parts
from ...._core.trees import leaves, map_tensors
from ...._core.view import Complex, view_of
from ...._intercept import name_of
from ...._tensor import arithmetic, products
from ...._view.kinds import spellings
from ...._view.operands import part_dtype
from ...._view.routing import route
from ....nn import functional as P
from ..writes import Sharing, contiguous, link, overwrite, set_data, shares_memory, writable
from .infinity import as_a_whole, by_element, mended
from .values import Rule, as_pair, is_float, map_floats, on_pairs, real_part

RULES: dict[Any, Rule] = {}
IN_PLACE: dict[Any, Any] = {}
"""For each function that works in place, the one that does not."""


def rule(names: str, guard: Rule | None = None) -> Callable[[Rule], Rule]:
    """`guard` is from `infinity`, for a rule whose arithmetic would make NaN of an infinity."""

    def register(function: Rule) -> Rule:
        for name in names.split():
            twins = spellings(f"{name}_")
            for called in spellings(name):
                RULES[called] = partial(guard, function) if guard else function
                IN_PLACE.update(dict.fromkeys(twins, called))
        return function

    return register


def _ranked(*patterns: str) -> str:
    return " ".join(pattern.format(rank) for pattern in patterns for rank in (1, 2, 3))


@rule("Tensor.shape Tensor.size Tensor.ndim Tensor.dim Tensor.__len__ numel")
@rule("Tensor.stride Tensor.storage_offset Tensor.is_contiguous Tensor.grad")
@rule("Tensor.__repr__ Tensor.__deepcopy__ Tensor.__reduce_ex__ Tensor.register_hook")
@rule("autograd.grad autograd.backward Tensor.backward Tensor.cpu Tensor.cuda")
@rule("neg negative Tensor.__neg__ abs absolute Tensor.__abs__ sum cumsum diff trace")
@rule("reciprocal sqrt rsqrt lerp addcmul addcdiv Tensor.__rpow__", by_element)
@rule("Tensor.__rtruediv__ Tensor.__rdiv__", by_element)
@rule("exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh sinc", by_element)
@rule("mean prod cumprod var std var_mean std_mean dist F.pairwise_distance renorm", as_a_whole)
@rule("norm linalg.norm linalg.vector_norm linalg.matrix_norm", as_a_whole)
@rule("einsum tensordot outer inner kron dot vdot mv linalg.vecdot linalg.multi_dot", as_a_whole)
@rule("addmm addmv addbmm baddbmm linalg.cross cross matrix_exp linalg.matrix_exp", as_a_whole)
@rule("det linalg.det inverse linalg.inv linalg.solve", as_a_whole)
@rule("cat concat concatenate stack hstack vstack dstack gather roll flip fliplr flipud rot90")
@rule("Tensor.repeat tile repeat_interleave index_select take take_along_dim masked_select")
@rule("tril triu diag diag_embed block_diag channel_shuffle F.channel_shuffle constant_pad_nd")
@rule("where index_add index_copy index_fill index_put scatter scatter_add masked_scatter")
@rule("broadcast_tensors meshgrid atleast_1d atleast_2d atleast_3d clone")
@rule("isnan isinf isfinite nan_to_num isclose allclose equal")
def as_complex(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The complex operation, as `pairnn.Complex` has it."""
    if (dtype := kwargs.get("dtype")) is not None:
        kwargs["dtype"] = torch.promote_types(dtype, torch.complex64)
    return route(function, args, kwargs)


@rule("sigmoid special.expit softmax log_softmax logsumexp erfc special.ndtr")
@rule("F.hardsigmoid F.logsigmoid F.softplus F.softmax F.softmin F.log_softmax F.gumbel_softmax")
@rule("lt le gt ge eq ne less less_equal greater greater_equal not_equal sign signbit")
@rule("Tensor.__lt__ Tensor.__le__ Tensor.__gt__ Tensor.__ge__ Tensor.__eq__ Tensor.__ne__")
@rule("argmax argmin argsort any all nonzero bucketize searchsorted multinomial bernoulli")
@rule("logical_not logical_and logical_or count_nonzero isposinf isneginf isin")
@rule("logit special.logit asin acos atan2 logaddexp logcumsumexp F.affine_grid")
@rule("zeros_like ones_like empty_like full_like rand_like randn_like randint_like")
@rule("Tensor.new Tensor.new_zeros Tensor.new_ones Tensor.new_empty Tensor.new_full")
@rule("Tensor.new_tensor Tensor.item Tensor.tolist Tensor.__format__")
@rule("Tensor.__bool__ Tensor.__int__ Tensor.__float__")
@rule("F.cross_entropy F.nll_loss F.kl_div F.ctc_loss")
@rule("F.binary_cross_entropy F.binary_cross_entropy_with_logits")
def of_real_part(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """f(Re z), which is real. For gates: a sigmoid of each part would make 0.5i out of nothing."""
    args, kwargs = map_tensors(real_part, (args, kwargs))
    return function(*args, **kwargs)


@rule("Tensor.dtype Tensor.device Tensor.layout get_device is_floating_point is_complex")
@rule("is_cpu is_cuda is_mps is_xpu is_meta is_sparse is_nested is_quantized is_mkldnn")
@rule("Tensor.requires_grad Tensor.grad_fn Tensor.is_leaf Tensor.retain_grad Tensor._version")
@rule("Tensor.data_ptr Tensor.is_signed Tensor.element_size Tensor.itemsize")
def _of_storage(function: Any, input: Complex, /, *args: Any) -> Any:
    return function(input.stored, *args)


@rule("relu tanh erf atan asinh floor ceil round trunc frac selu celu hardshrink special.erf")
@rule("F.relu F.relu6 F.leaky_relu F.elu F.selu F.celu F.gelu F.silu F.mish F.hardswish")
@rule("F.softsign F.softshrink F.tanhshrink")
def split(function: Any, input: Complex, /, *args: Any, **kwargs: Any) -> Any:
    """f(Re z) + i f(Im z), for an elementwise f with f(0) = 0."""
    return view_of(function(input.stored, *args, **kwargs))


@rule("amax amin maximum minimum cummax cummin _pack_padded_sequence")
@rule(_ranked("F.max_pool{}d", "F.adaptive_max_pool{}d", "max_pool{}d", "F.max_unpool{}d"))
@rule(_ranked("F.max_pool{}d_with_indices", "F.adaptive_max_pool{}d_with_indices"))
@rule("max min quantile scatter_reduce index_reduce")
def of_each_part(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """f(Re z) + i f(Im z), with the indices of the real part.

    By magnitude, a maximum would be the real one only on input that is never negative.
    """

    def call(index: int) -> Any:
        given, named = map_tensors(
            lambda x: parts(as_pair(x))[index] if is_float(x) or x.is_complex() else x,
            (args, kwargs),
        )
        return function(*given, **named)

    re, im = call(0), iter(filter(is_float, leaves(call(1))))
    return map_floats(lambda x: view_of(join(x, next(im))), re)


@rule("clamp clip clamp_min clamp_max threshold F.threshold F.hardtanh _pad_packed_sequence")
def of_each_part_from_zero(function: Any, input: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """f(Re z) + i (f(Im z) - f(0)), so that a real value stays real. Any bounds are real."""
    re, im = parts(as_pair(input))
    results = [of_real_part(function, x, *args, **kwargs) for x in (re, im, torch.zeros_like(im))]
    im, at_zero = (leaves(result)[0] for result in results[1:])
    im = (im - at_zero).masked_fill(at_zero.isinf(), 0)
    return map_floats(lambda x: view_of(join(x, im)), results[0])


@rule("sort topk kthvalue median")
def _by_real_part(function: Any, input: Complex, /, *args: Any, **kwargs: Any) -> Any:
    """Whole values, in the order of their real parts."""
    name, position = name_of(function), int(name_of(function) in ("topk", "kthvalue"))
    if name == "median" and not args and "dim" not in kwargs:
        return _by_real_part(function, input.flatten(), 0).values
    dim = args[position] if len(args) > position else kwargs.get("dim", -1)
    result = function(real_part(input), *args, **kwargs)
    index = result.indices if result.indices.ndim == input.ndim else result.indices.unsqueeze(dim)
    return type(result)((input.gather(dim, index).reshape(result.values.shape), result.indices))


@rule("Tensor.view reshape Tensor.view_as Tensor.reshape_as flatten unflatten ravel")
@rule("permute transpose swapaxes swapdims movedim moveaxis t Tensor.T Tensor.mT")
@rule("squeeze unsqueeze Tensor.expand Tensor.expand_as broadcast_to Tensor.unfold diagonal")
@rule("narrow select unbind chunk split split_with_sizes tensor_split Tensor.__getitem__")
@rule("ops.aten.select ops.aten.select.int ops.aten.slice ops.aten.slice.Tensor")
@rule("as_strided detach Tensor.data positive Tensor.__pos__")
def moves(function: Any, input: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The same on logical axes. The layers choose their memory order, so a `view` may copy."""
    name = name_of(function)
    function = {"view": Tensor.reshape, "view_as": Tensor.reshape_as}.get(name, function)
    if not isinstance(input, Complex):  # such as `mask.expand_as(z)`
        return of_real_part(function, input, *args, **kwargs)

    def take(z: Complex) -> Any:
        whole = view_of(z.stored.contiguous()) if name == "as_strided" else z
        return route(function, (whole, *args), kwargs)

    def take_one(index: int, z: Complex) -> Any:
        return leaves(take(z))[index]

    result, sharing = take(input), _SHARING.get(name)
    for index, view in enumerate(leaves(result)):
        if view is not input and (sharing or shares_memory(view.stored, input.stored)):
            link(view, input, partial(take_one, index), sharing or Sharing.ALWAYS, name in _PERMUTE)
    return result


_SHARING = {
    **dict.fromkeys(("detach", "data"), Sharing.ALWAYS),
    **dict.fromkeys(("view", "view_as", "as_strided"), Sharing.IF_REAL),
    **dict.fromkeys(("reshape", "reshape_as", "flatten", "ravel"), Sharing.BY_STRIDES),
}
_PERMUTE = ("permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "t", "T", "mT")


@rule("Tensor.__setitem__")
def _set_item(function: Any, input: Tensor, index: Any, value: Any) -> None:
    if is_float(input) or isinstance(input, Complex):
        route(function, (view_of(writable(input)), index, value), {})
    else:
        function(input, index, real_part(value))


@rule("Tensor.copy_ Tensor.fill_ zero_")
def _copy(function: Any, input: Tensor, value: Any = 0, non_blocking: bool = False) -> Tensor:
    value = value if isinstance(value, Tensor) else real_part(input).new_full((), value)
    return overwrite(input, value.to(input.device).expand(input.shape).clone())


@rule("Tensor.normal_ Tensor.uniform_ Tensor.bernoulli_ nn.init.normal_ nn.init.uniform_")
@rule("nn.init.constant_ nn.init.kaiming_uniform_")
def _draw(function: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    """Real values, whatever was there."""
    input, *args = args or (kwargs.pop("tensor"),)  # type: ignore[assignment]
    value = of_real_part(function, torch.empty_like(real_part(input)), *args, **kwargs)
    with torch.set_grad_enabled(torch.is_grad_enabled() and not input.is_leaf):
        return overwrite(input, value)


@rule("Tensor.requires_grad_")
def _require_grad(function: Any, input: Complex, requires_grad: bool = True) -> Tensor:
    input.stored.requires_grad_(requires_grad)
    return input


RULES[Tensor.requires_grad.__set__] = _require_grad  # type: ignore[attr-defined]
RULES[Tensor.data.__set__] = lambda _, input, value: set_data(input, value)  # type: ignore[attr-defined]


@rule("Tensor.to Tensor.type Tensor.type_as Tensor.float Tensor.double Tensor.half")
@rule("Tensor.bfloat16 Tensor.long Tensor.int Tensor.short Tensor.byte Tensor.bool as_tensor")
def _cast(function: Any, input: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """To another precision or device; to integers, of the real part."""
    kwargs.pop("memory_format", None)
    if not isinstance(input, Complex):
        return of_real_part(function, input, *args, **kwargs)
    result = of_real_part(function, input.stored, *args, **kwargs)
    if result is input.stored or not isinstance(result, Tensor):
        return input if result is input.stored else result
    return view_of(result) if result.is_floating_point() else result[..., 0]


def _times(x: Any, factor: float) -> Any:
    if factor == 1:
        return x
    return _mul(None, x, factor) if isinstance(x, Complex) else x * factor


@rule("add Tensor.__add__ Tensor.__radd__")
def _add(function: Any, input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    if isinstance(input, Complex) and isinstance(other, Complex) and alpha == 1:  # a residual
        return view_of(input.stored + other.stored)
    return route(torch.add, (input, _times(other, alpha)), {})


@rule("sub subtract Tensor.__sub__")
def _sub(function: Any, input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    return route(torch.sub, (input, _times(other, alpha)), {})


@rule("rsub Tensor.__rsub__")
def _rsub(function: Any, input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    return _sub(None, other, input, alpha=alpha)


def _is_plain_factor(x: Any) -> bool:
    return type(x) in (int, float) and math.isfinite(x) and x != 0


@rule("mul multiply Tensor.__mul__ Tensor.__rmul__")
def _mul(function: Any, input: Any, other: Any) -> Tensor:
    z, factor = (input, other) if isinstance(input, Complex) else (other, input)
    if _is_plain_factor(factor):
        return view_of(z.stored * factor)
    if is_float(factor) and factor.dtype == z.stored.dtype and factor.ndim > 0:
        return view_of(mended(z.stored * factor.unsqueeze(-1)))
    return view_of(mended(route(torch.mul, (z, factor), {}).stored))


@rule("pow Tensor.__pow__ square")
def _pow(function: Any, input: Any, exponent: Any = 2) -> Tensor:
    if type(exponent) in (int, float) and exponent == 2:
        return _mul(None, input, input)
    return by_element(as_complex, torch.pow, input, exponent)


@rule("div divide true_divide Tensor.__truediv__ Tensor.__div__")
def _div(function: Any, input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if _is_plain_factor(other):
        return view_of(torch.div(input.stored, other, rounding_mode=rounding_mode))
    return by_element(_quotient, torch.div, input, other, rounding_mode=rounding_mode)


def _quotient(function: Any, input: Any, other: Any, *, rounding_mode: str | None) -> Tensor:
    """Each part of the quotient is rounded."""
    if rounding_mode is not None and not isinstance(other, Complex):  # torch rounds more exactly
        divisor = other.unsqueeze(-1) if isinstance(other, Tensor) and other.ndim else other
        return view_of(torch.div(input.stored, divisor, rounding_mode=rounding_mode))
    quotient = route(torch.div, (input, other), {})
    return split(getattr(torch, rounding_mode), quotient) if rounding_mode else quotient


@rule("remainder Tensor.__mod__ fmod", by_element)
def _remainder(function: Any, input: Any, other: Any) -> Tensor:
    mode = "trunc" if name_of(function) == "fmod" else "floor"
    return input - _quotient(None, input, other, rounding_mode=mode) * other


@rule("matmul linalg.matmul mm bmm Tensor.__matmul__", as_a_whole)
def _matmul(function: Any, input: Tensor, other: Tensor) -> Tensor:
    if is_float(input) and input.ndim > 1 and other.ndim > 1:  # as attention's weights are
        return view_of((input @ as_pair(other).flatten(-2)).unflatten(-1, (-1, 2)))
    return on_pairs(products.matmul, input, other)


@rule("F.linear F.bilinear F.normalize lstm_cell gru_cell", as_a_whole)
@rule(_ranked("F.conv{}d", "F.conv_transpose{}d"), as_a_whole)
@rule("F.embedding F.pad F.interpolate F.pixel_shuffle F.pixel_unshuffle F.fold F.unfold")
@rule(_ranked("F.avg_pool{}d", "F.adaptive_avg_pool{}d", "F.dropout{}d") + " F.dropout dropout")
def ours(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """pairnn's function of the same name."""
    return on_pairs(getattr(P, name_of(function)), *args, **kwargs)


@rule("F.grid_sample")
def _grid_sample(function: Any, input: Tensor, grid: Tensor, **options: Any) -> Tensor:
    return view_of(P.grid_sample(as_pair(input), real_part(grid), **options))


@rule("F.scaled_dot_product_attention")
def _attention(function: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    values = [*args[:3], *[kwargs.pop(name) for name in ("query", "key", "value")[len(args) :]]]
    pairs = [as_pair(x, part_dtype(values)) for x in values]
    return view_of(
        of_real_part(partial(P.scaled_dot_product_attention, *pairs), *args[3:], **kwargs)
    )


@rule("F.multi_head_attention_forward")
def _multi_head(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    given = call.arguments
    if given["static_k"] is not None or given["static_v"] is not None:
        raise TypeError("multi_head_attention_forward has no rule with static keys or values")
    names = ("q", "k", "v") if given["use_separate_proj_weight"] else ("in",)
    given["in_proj_weights"] = [given[f"{name}_proj_weight"] for name in names]
    given["dropout_p"] *= given["training"]
    masks = {name: real_part(given.pop(name)) for name in ("attn_mask", "key_padding_mask")}
    known = inspect.signature(P.multi_head_attention).parameters
    taken = {name: x for name, x in given.items() if name in known}
    pairs = map_tensors(partial(as_pair, dtype=part_dtype(leaves(taken))), taken)
    output, weights = P.multi_head_attention(**pairs, **masks)
    return view_of(output), weights


@rule("F.layer_norm F.rms_norm F.group_norm F.batch_norm F.instance_norm", as_a_whole)
def _norm(function: Any, input: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """pairnn's in `"circular"` mode. A complex weight, which that lacks, is applied afterwards."""
    name, x = name_of(function), as_pair(input)
    given = (call := getattr(P, name)).meanings.bind((x, *args), kwargs)
    weight, bias = given.get("weight"), as_pair(given.get("bias"))
    given |= {} if name == "rms_norm" else {"mode": "circular", "bias": bias}
    if given.get("running_mean") is not None:
        given["running_mean"] = as_pair(given["running_mean"])
        given["running_var"] = real_part(given["running_var"])
    if not isinstance(weight, Complex):
        return view_of(call(**given))
    shape = (-1, *[1] * (x.ndim - 3), 2) if "normalized_shape" not in given else weight.stored.shape
    normalised = call(**given | {key: None for key in ("weight", "bias") if key in given})
    output = mended(arithmetic.mul(normalised, weight.stored.reshape(shape)))
    return view_of(output if bias is None else output + bias.reshape(shape))


@rule("prelu")
def _prelu(function: Any, input: Tensor, weight: Tensor) -> Tensor:
    return view_of(join(*[function(x, real_part(weight)) for x in parts(as_pair(input))]))


@rule("lstm gru", as_a_whole)
def _gated(function: Any, input: Tensor, /, *args: Any) -> Any:
    packed = isinstance(args[0], Tensor) and args[0].dtype == torch.int64
    named = {"batch_sizes": args[0]} if packed else {}
    return on_pairs(getattr(P, name_of(function)), input, *args[packed:], **named)


@rule("rnn_tanh rnn_relu rnn_tanh_cell rnn_relu_cell", as_a_whole)
def _elman(function: Any, /, *args: Any) -> Any:
    """With its activation on each part, this is a real network of twice the width."""
    states = 2 + (isinstance(args[1], Tensor) and args[1].dtype == torch.int64)

    def doubled(is_weight: bool, x: Tensor) -> Tensor:
        if not is_float(x) and not x.is_complex():
            return x
        return block_weight(as_pair(x)) if is_weight and x.ndim == 2 else as_pair(x).flatten(-2)

    given = [map_tensors(partial(doubled, i >= states), x) for i, x in enumerate(args)]
    return map_tensors(lambda x: view_of(x.unflatten(-1, (-1, 2))), function(*given))


def _pad_sequence(sequences: Any, batch_first: bool, value: float = 0.0, *side: str) -> Tensor:
    re, im = zip(*[parts(as_pair(x)) for x in sequences], strict=True)
    pad = nn.utils.rnn.pad_sequence
    return view_of(
        join(pad(list(re), batch_first, value, *side), pad(list(im), batch_first, 0, *side))
    )


def _glu(input: Tensor, dim: int = -1) -> Tensor:
    value, gate = input.chunk(2, dim)
    return _mul(None, value, real_part(gate).sigmoid())


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    axes = [axis for axis in range(v.ndim) if axis != dim] or None
    return v * (g / (torch.linalg.vector_norm(v, 2, axes, True) if v.ndim > 1 else v.abs()))


def _cosine(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    x, y = (P.normalize(as_pair(z), 2.0, dim, eps) for z in torch.broadcast_tensors(x1, x2))
    return (x * y).sum(-1).sum(dim)


def _distances(x1: Tensor, x2: Tensor, p: float = 2.0, *args: Any, **kwargs: Any) -> Tensor:
    if p == 2:
        return torch.cdist(as_pair(x1).flatten(-2), as_pair(x2).flatten(-2), p, *args, **kwargs)
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


def _local_response(input: Complex, size: int, **options: Any) -> Tensor:
    magnitude = input.abs().clamp_min(torch.finfo(input.stored.dtype).tiny)
    return input * (F.local_response_norm(magnitude, size, **options) / magnitude)


@rule("F.mse_loss F.l1_loss F.smooth_l1_loss F.huber_loss")
def _of_distance(function: Any, input: Tensor, target: Tensor, **options: Any) -> Tensor:
    distance = (input - target).abs()
    return function(distance, torch.zeros_like(distance), **options)


def _conjugate(input: Complex) -> Tensor:
    """The identity on real values. Code that asks for it, as `spectral_norm` does, means it."""
    return view_of(arithmetic.conj(input.stored))


_FORMULAS: dict[str, Rule] = {
    "contiguous": lambda input, memory_format=None: contiguous(input),
    "masked_fill": lambda input, mask, value: torch.where(mask, value, input),
    "floor_divide Tensor.__floordiv__": partial(_div, None, rounding_mode="floor"),
    "tensor": lambda data, **options: torch.as_tensor(data, **options).detach().clone(),
    "real": lambda input: input,
    # With this answer nn.TransformerEncoder takes its ordinary path, and makes no nested tensor.
    "_nested_tensor_from_mask_left_aligned": lambda input, mask: False,
    "_C._nn.pad_sequence": _pad_sequence,
    "F.glu": _glu,
    "_weight_norm": _weight_norm,
    "cosine_similarity": _cosine,
    "cdist": _distances,
    "F.local_response_norm": _local_response,
    "conj": _conjugate,
    "Tensor.H Tensor.mH adjoint": lambda input: _conjugate(input).mT,
}
for _names, _formula in _FORMULAS.items():
    rule(_names)(lambda _, /, *args, formula=_formula, **kwargs: formula(*args, **kwargs))

for _name in ("add", "sub", "mul", "truediv", "div", "floordiv", "mod", "pow"):
    IN_PLACE[getattr(Tensor, f"__i{_name}__")] = getattr(Tensor, f"__{_name}__")
for _own in RULES.keys() & IN_PLACE.keys():  # `requires_grad_` is no twin of `requires_grad`
    del IN_PLACE[_own]
