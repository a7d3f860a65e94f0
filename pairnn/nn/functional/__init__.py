"""The stateless form of every layer."""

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
from ._attention import *
from ._batch_norm import batch_norm, instance_norm
from ._conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from ._dropout import dropout, dropout1d, dropout2d, dropout3d
from ._linear import bilinear, embedding, linear, phase_shift, scale
from ._loss import *
from ._norm import group_norm, layer_norm, rms_norm
from ._padding import pad
from ._pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
)
from ._recurrent import *
from ._resampling import interpolate, pixel_shuffle, pixel_unshuffle
from ._spectral import *
from ._sync_batch_norm import sync_batch_norm
