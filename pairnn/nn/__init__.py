"""Complex layers with torch's names, signatures and state-dict keys. Import it as `pnn`."""

from . import functional, init, utils
from ._activation import (
    Cardioid,
    CPReLU,
    CReLU,
    MagnitudeSoftmax,
    ModReLU,
    Polar,
    RatioMask,
    SigLog,
    Sigmoid,
    Split,
    Tanh,
    ZReLU,
)
from ._attention import *
from ._batch_norm import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
)
from ._boundary import Abs, Angle, Flatten, FromReal, Real, Unflatten
from ._conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ._dropout import Dropout, Dropout1d, Dropout2d, Dropout3d
from ._fft import *
from ._linear import Bilinear, Embedding, Linear, PhaseShift, Scale
from ._loss import *
from ._norm import GroupNorm, LayerNorm, RMSNorm
from ._pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
    MaxUnpool1d,
    MaxUnpool2d,
    MaxUnpool3d,
)
from ._recurrent import *
from ._resampling import PixelShuffle, PixelUnshuffle, Upsample, ZeroPad1d, ZeroPad2d, ZeroPad3d
from ._spectral import *
from ._sync_batch_norm import SyncBatchNorm
from ._transformer import *
