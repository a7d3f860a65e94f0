"""Tools for training, constraining, inspecting and deploying pair models."""

from ._audit import audit
from ._findings import Finding
from ._fusion import fuse_conv_bn
from ._parametrizations import spectral_norm, unitary
from ._training import fold_parameters, param_groups, update_bn

__all__ = [
    "Finding",
    "audit",
    "fold_parameters",
    "fuse_conv_bn",
    "param_groups",
    "spectral_norm",
    "unitary",
    "update_bn",
]
