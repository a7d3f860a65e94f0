"""Reference networks, built only from the public layers. Copy one as the start of your own."""

from ._fno import FNO
from ._resnet import ResNet
from ._unet import UNet
from ._vit import ViT

__all__ = ["FNO", "ResNet", "UNet", "ViT"]
