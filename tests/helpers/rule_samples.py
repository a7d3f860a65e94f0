"""A call of each function that `complexify` has a rule for, and its meaning on complex values.

A line is `names | arguments | meaning`, and serves every function, method and in-place twin of
those names. The meaning is code on torch's complex tensors, in which `f` is the function, or one of
the words in `MEANINGS`. A line of two parts has the meaning of the line before. `F.` or `Tensor.`
keeps a name to that namespace, and `#` is each of the ranks 1, 2 and 3.
"""

import math
import re

import torch
from torch import nn
from torch.nn import functional as F

from pairnn._core.trees import leaves, map_tensors

SHAPES = {"x": (2, 3, 4), "y": (2, 3, 4), "a": (3, 3), "b": (3, 3), "v": (3,), "w": (3,), "s": ()}
SHAPES |= {"x1": (2, 4, 4), "x2": (2, 4, 4, 4), "x3": (2, 4, 4, 4, 4), "k": (12, 3), "j": (12, 3)}
SHAPES |= {"k1": (4, 4, 2), "k2": (4, 4, 2, 2), "k3": (4, 4, 2, 2, 2), "c": (4,), "d": (4,)}

SIZES = [math.prod(shape) for shape in SHAPES.values()]

TABLE = """
neg negative __neg__ abs absolute __abs__ reciprocal sqrt rsqrt square exp exp2 expm1 | x | NATIVE
log log2 log10 log1p sin cos tan sinh cosh sinc clone cpu contiguous detach data positive | x
__pos__ isnan isinf isfinite nan_to_num fliplr flipud rot90 tril triu diag_embed ravel | x
shape size ndim dim __len__ numel stride storage_offset is_contiguous | x
device layout get_device is_cpu is_cuda is_mps is_xpu is_meta is_sparse is_nested | x
is_quantized is_mkldnn requires_grad grad_fn is_leaf is_signed mT mH adjoint conj flatten | x
T H t trace det linalg_det inverse linalg_inv matrix_exp linalg_matrix_exp diag diagonal | a
linalg_matrix_norm norm linalg_norm linalg_vector_norm | a
atleast_1d atleast_2d atleast_3d | s
add __add__ __radd__ sub subtract __sub__ rsub __rsub__ mul multiply __mul__ __rmul__ | x, y
div divide true_divide __truediv__ __div__ pow __pow__ dist kron pairwise_distance | x, y
isclose allclose equal linalg_vecdot | x, y
add sub rsub | x, y, alpha=-2
add sub rsub __rsub__ mul div pow __rtruediv__ __rdiv__ | x, -2
pow __rpow__ | x, 3
pow | x, 0.5
mul div | x, y.abs()
lerp addcmul addcdiv | x, y, y.flip(0)
sum mean prod cumsum cumprod var std var_mean std_mean diff roll repeat_interleave | x, 1
unbind unsqueeze squeeze | x[:, :1], 1
chunk split tensor_split channel_shuffle | x1, 2
renorm | x, 2, 1, 1.5
einsum | "bij,bkj->bik", x, y
tensordot inner mm matmul linalg_matmul __matmul__ linalg_solve block_diag | a, b
bmm matmul | x, y.mT
outer dot vdot linalg_cross | v, w
cross | v, w, 0
meshgrid | v, w, indexing="ij"
broadcast_tensors mv | a, v
addmm | a, b, b.T, beta=2, alpha=3
addmv | v, a, w
addbmm | a, x, y.mT
baddbmm | x[..., :3].clone(), x, y.mT
linalg_multi_dot cat concat concatenate stack hstack vstack dstack | [a, b, a]
gather | a, 1, rows
take | a, rows
take_along_dim | a, rows, 1
index_select | a, 0, index
index_add index_copy | a, 0, index, b
index_fill | a, 0, index[:1], 2.0
index_put | a, (index,), b
scatter scatter_add | a, 1, rows, b
masked_select __getitem__ | a, mask
__getitem__ | x, (..., slice(1, 3))
masked_fill | a, mask, -torch.inf
masked_scatter | a, mask, b
torch.where | mask, a, b
Tensor.where | a, mask, b
flip | x, (-1,)
repeat tile | x, (2, 1, 2)
permute | x, (2, 1, 0)
constant_pad_nd | x, (1, 2), -torch.inf
pad | x, (1, 2), value=-torch.inf
view reshape | x, (4, 6)
view_as reshape_as | x, y.reshape(6, 4)
expand broadcast_to | v, (2, 3)
expand_as | v, a
unflatten | x, -1, (2, 2)
transpose swapaxes swapdims movedim moveaxis select select.int | x, -1, 1
narrow slice slice.Tensor Tensor.unfold | x, 2, 1, 3
split_with_sizes | x, [1, 3], -1
as_strided | a, (2, 2), (1, 2)
fill_ | a, 2.0
copy_ | a, b
zero_ | a
constant_ | a, 2.0
linear | a, b, v
bilinear | a, x[0].T[:3], torch.stack((a, b))
embedding | rows, a
conv#d conv_transpose#d | x#, k#, c
F.unfold | x2, 2 | EACH
fold | x1, 3, 2
pixel_shuffle pixel_unshuffle | x2, 2
interpolate | x2, 6
avg_pool#d adaptive_avg_pool#d max_pool#d adaptive_max_pool#d | x#, 2
max_pool#d_with_indices adaptive_max_pool#d_with_indices | x#, 2
max_unpool#d | k#, torch.arange(k#.numel()).view(k#.shape) % 2**#, 2
dropout dropout#d | x#, 1.0, True
dropout dropout#d | x#, 0.5, False
relu relu6 leaky_relu elu selu celu gelu silu mish hardswish softsign softshrink hardshrink | x
tanh tanhshrink erf special_erf atan asinh floor ceil round trunc frac | x
amax amin cummax cummin max min | x, 1
maximum minimum max min | x, y
quantile | x, 0.3
scatter_reduce | a, 1, rows, b, "amax"
index_reduce | a, 0, index, b, "amax"
floor_divide __floordiv__ remainder __mod__ fmod | x, 0.7
div | x, 0.7, rounding_mode="trunc"
pad_sequence | [a, b[:2]], False
_pack_padded_sequence | x, torch.tensor([2, 2, 1]), False
_pad_packed_sequence | a, torch.tensor([2, 1]), False, 0.0, 2
tensor as_tensor double real | x | x
type to | x, torch.float64
type_as | x, y
float half bfloat16 | x | EACH
grid_sample | x2, grid, align_corners=True
prelu | x, gains
clamp clip clamp_min clamp_max | x, 0.5 | FROM_ZERO
hardtanh | x, 0.5, 1.0
threshold _threshold | x, 0.5, 2.0
sigmoid special_expit erfc special_ndtr hardsigmoid log_sigmoid softplus sign signbit | x | REAL
logit special_logit asin acos argmax argmin argsort any all nonzero count_nonzero logical_not | x
isposinf isneginf zeros_like ones_like rand_like randn_like tolist bool | x
dtype is_floating_point is_complex element_size itemsize normal_ uniform_ kaiming_uniform_ | x
long int short byte | x.clamp(0, 9)
item __bool__ __int__ __float__ | s
__format__ | s, ".2f"
softmax softmin log_softmax logsumexp logcumsumexp gumbel_softmax | x, 1
lt le gt ge eq ne less less_equal greater greater_equal not_equal atan2 logaddexp isin | x, y
__lt__ __le__ __gt__ __ge__ __eq__ __ne__ logical_and logical_or | x, y
full_like randint_like | x, 5
new_zeros new_ones | x, (2,)
new new_tensor | x, [1.0, 2.0]
new_full | x, (2,), 3.0
bucketize | x, torch.tensor([-1.0, 0.0, 1.0])
searchsorted | torch.tensor([-1.0, 0.0, 1.0]), x
bernoulli bernoulli_ | v.clamp(0.1, 0.9)
multinomial | v.clamp(0.1, 0.9), 2
affine_grid | x[:, :2, :3], (2, 1, 2, 2), False
cross_entropy nll_loss | a, index
kl_div | a, b.clamp(0.1, 0.9), reduction="sum"
binary_cross_entropy binary_cross_entropy_with_logits | a.clamp(0.1, 0.9), b.clamp(0.1, 0.9)
ctc_loss | x1, index[:, None].repeat(2, 1)[:4] + 1, [2] * 4, [1] * 4
sort | x, 1 | ORDERED
topk kthvalue | x, 2, 1
median | x, 1
median | v | v[v.real.argsort()[1]]
mse_loss l1_loss smooth_l1_loss huber_loss | x, y | f((x - y).abs(), torch.zeros_like(x.real))
matmul | x.abs(), y.mT | (x.abs() + 0j) @ y.mT
glu | x | x[..., :2] * x.real[..., 2:].sigmoid()
normalize | x | x / length(x, 1)
_weight_norm | a, v[:, None] | a * v[:, None] / length(a, 1)
cosine_similarity | a, b | ((a * b.conj()).real.sum(1, True) / length(a, 1) / length(b, 1))[:, 0]
cdist | a, b | length(a[:, None] - b, 2)[..., 0]
local_response_norm | x, 1, 0.5 | x / (1 + 0.5 * x.abs() ** 2) ** 0.75
F.layer_norm | x1, (4,), c, d | standard(x1, 2) * c + d
F.rms_norm | x1, (4,), c, 0.1 | x1 * c / (length(x1, 2) ** 2 / 4 + 0.1).sqrt()
F.group_norm | x1, 1, c, d | standard(x1, (1, 2)) * c[:, None] + d[:, None]
F.batch_norm | x1, None, None, c, d, True | standard(x1, (0, 2)) * c[:, None] + d[:, None]
F.batch_norm | x, v, gains.abs(), w | (x - v[:, None]) * (w / (gains.abs() + 1e-5).sqrt())[:, None]
F.instance_norm | x1 | standard(x1, 2)
scaled_dot_product_attention | x, y, x | attend(x, y, x)
multi_head_attention_forward | a, b, b, 3, 1, k[:9], None, None, None, False, 0.0, \
    j[:3], v, need_weights=False \
    | attend(a @ k[:3].T, b @ k[3:6].T, b @ k[6:9].T) @ j[:3].T + v, None
rnn_tanh_cell rnn_relu_cell | a, b, k[:3], j[:3] | elman(name, a @ k[:3].T + b @ j[:3].T)
rnn_tanh rnn_relu | a[None], b[None], [k[:3], j[:3]], *ONE_LAYER \
    | [elman(name, a @ k[:3].T + b @ j[:3].T)[None]] * 2
lstm_cell | a, (b, a), k, j | lstm(a @ k.T + b @ j.T, a)
lstm | a[None], (b[None], a[None]), [k, j], *ONE_LAYER \
    | [lstm(a @ k.T + b @ j.T, a)[i][None] for i in (0, 0, 1)]
gru_cell | a, b, k[:9], j[:9] | gru(a @ k[:9].T, b @ j[:9].T, b)
gru | a[None], b[None], [k[:9], j[:9]], *ONE_LAYER | [gru(a @ k[:9].T, b @ j[:9].T, b)[None]] * 2
"""


def each(function, *values):
    return torch.complex(function(*[z.real for z in values]), function(*[z.imag for z in values]))


def length(z, dims):
    return z.abs().square().sum(dims, keepdim=True).sqrt()


def standard(z, dims, eps=1e-5):
    centred = z - z.mean(dims, keepdim=True)
    return centred / (centred.abs().square().mean(dims, keepdim=True) + eps).sqrt()


def attend(q, k, v):
    return ((q @ k.mH).real / q.shape[-1] ** 0.5).softmax(-1).to(v.dtype) @ v


def elman(name, z):
    return each(torch.tanh if "tanh" in name else torch.relu, z)


def gate(z):
    return (z.real + z.imag).sigmoid()


def lstm(sums, cell):
    i, f, g, o = sums.chunk(4, -1)
    cell = gate(f) * cell + gate(i) * each(torch.tanh, g)
    return gate(o) * each(torch.tanh, cell), cell


def gru(x, h, state):
    (xr, xu, xn), (hr, hu, hn) = x.chunk(3, -1), h.chunk(3, -1)
    return torch.lerp(each(torch.tanh, xn + gate(xr + hr) * hn), state, gate(xu + hu) + 0j)


def operand(flat, name):
    place = list(SHAPES).index(name)
    return flat.narrow(0, sum(SIZES[:place]), SIZES[place]).reshape(SHAPES[name]).clone()


def operands(flat, code):
    """The names that this code of the table uses. Its tensors are cut from `flat`."""
    rows = torch.tensor([[2, 0, 1], [0, 1, 2], [1, 2, 0]])
    names = {"torch": torch, "nn": nn, "F": F, "rows": rows, "index": rows[0], "mask": rows > 0}
    names["grid"] = torch.linspace(-0.9, 0.8, 16, dtype=torch.float64).view(2, 2, 2, 2)
    names["gains"] = torch.tensor([0.25, -0.5, 2.0], dtype=torch.float64)
    names["ONE_LAYER"] = False, 1, 0.0, False, False, False
    return (
        globals() | names | {x: operand(flat, x) for x in SHAPES.keys() & re.findall(r"\w+", code)}
    )


def _of_part(call, flat, take):
    torch.manual_seed(0)
    return call(take(flat))


def _joined(real, imaginary):
    im = iter(leaves(imaginary))

    def join(x):
        other = next(im)
        return torch.complex(x.double(), other.double()) if x.is_floating_point() else x

    return map_tensors(join, real)


def _each(call, flat):
    return _joined(_of_part(call, flat, torch.real), _of_part(call, flat, torch.imag))


def _from_zero(call, flat):
    return _each(call, flat) - 1j * _of_part(call, flat, lambda z: 0 * z.real)


def _ordered(call, flat):
    indices, x = _of_part(call, flat, torch.real)[1], operand(flat, "x")
    return x.gather(1, indices.view(len(x), -1, x.shape[2])).view(indices.shape), indices


MEANINGS = {
    "NATIVE": lambda call, flat: _of_part(call, flat, torch.clone),
    "REAL": lambda call, flat: _of_part(call, flat, torch.real),
    "EACH": _each,
    "FROM_ZERO": _from_zero,
    "ORDERED": _ordered,
}


def samples():
    """Each name with its arguments and its meaning."""
    found, meaning = {}, None
    for line in TABLE.strip().splitlines():
        for rank in "123":
            names, arguments, *rest = (x.strip() for x in line.replace("#", rank).split(" | "))
            meaning = rest[0] if rest else meaning
            for name in names.split():
                found[name, arguments] = meaning
    return [(*key, meaning) for key, meaning in found.items()]
