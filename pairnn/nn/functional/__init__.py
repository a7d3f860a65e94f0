"""The stateless forms of the layers, apart from those in `pairnn` and `pairnn.fft`."""

from . import _trials  # noqa: F401 (it registers them)
from ._activation import (
    cardioid,
    cprelu,
    crelu,
    magnitude_softmax,
    modrelu,
    polar,
    ratio_mask,
    siglog,
    split,
    zrelu,
)
from ._attention import multi_head_attention, rotary_embedding, scaled_dot_product_attention
from ._avg_pool import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
)
from ._batch_norm import batch_norm, instance_norm
from ._cayley import cayley
from ._channel_attention import efficient_channel_attention, squeeze_excite
from ._conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from ._dropout import dropout, dropout1d, dropout2d, dropout3d
from ._gabor import gabor, gabor_filters
from ._kan import kan_linear
from ._linear import bilinear, embedding, linear, phase_shift, scale
from ._loss import (
    cauchy_loss,
    coherence_loss,
    compressed_spectral_loss,
    l1_loss,
    log_cosh_loss,
    mse_loss,
    nmse_loss,
    perpendicular_loss,
    phase_loss,
    smooth_l1_loss,
)
from ._max_pool import (
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
)
from ._norm import group_norm, layer_norm, rms_norm
from ._normalize import normalize
from ._padding import pad
from ._patches import fold, unfold
from ._phase_symmetry import (
    frechet_mean_conv,
    gtrelu,
    magnitude_batch_norm,
    phase_div,
    prototype_distance,
)
from ._recurrent import gru, lstm, rnn
from ._recurrent_cells import gru_cell, lstm_cell, rnn_cell
from ._resampling import grid_sample, interpolate, pixel_shuffle, pixel_unshuffle
from ._scan import linear_scan
from ._spectral import (
    spectral_conv1d,
    spectral_conv2d,
    spectral_conv3d,
    spectral_pool1d,
    spectral_pool2d,
    spectral_pool3d,
)
from ._ssim import ssim_loss
from ._state_space import lru, s4d, selective_ssm
from ._sync_batch_norm import sync_batch_norm

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "bilinear",
    "cardioid",
    "cauchy_loss",
    "cayley",
    "coherence_loss",
    "compressed_spectral_loss",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cprelu",
    "crelu",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "efficient_channel_attention",
    "embedding",
    "fold",
    "frechet_mean_conv",
    "gabor",
    "gabor_filters",
    "grid_sample",
    "group_norm",
    "gru",
    "gru_cell",
    "gtrelu",
    "instance_norm",
    "interpolate",
    "kan_linear",
    "l1_loss",
    "layer_norm",
    "linear",
    "linear_scan",
    "log_cosh_loss",
    "lru",
    "lstm",
    "lstm_cell",
    "magnitude_batch_norm",
    "magnitude_softmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "modrelu",
    "mse_loss",
    "multi_head_attention",
    "nmse_loss",
    "normalize",
    "pad",
    "perpendicular_loss",
    "phase_div",
    "phase_loss",
    "phase_shift",
    "pixel_shuffle",
    "pixel_unshuffle",
    "polar",
    "prototype_distance",
    "ratio_mask",
    "rms_norm",
    "rnn",
    "rnn_cell",
    "rotary_embedding",
    "s4d",
    "scale",
    "scaled_dot_product_attention",
    "selective_ssm",
    "siglog",
    "smooth_l1_loss",
    "spectral_conv1d",
    "spectral_conv2d",
    "spectral_conv3d",
    "spectral_pool1d",
    "spectral_pool2d",
    "spectral_pool3d",
    "split",
    "squeeze_excite",
    "ssim_loss",
    "sync_batch_norm",
    "unfold",
    "zrelu",
]

for _name in __all__:
    globals()[_name].meanings.is_layer = True
