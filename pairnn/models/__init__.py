"""Reference networks, built only from the public layers. Copy one as the start of your own."""

from ._dccrn import DCCRN
from ._dcunet import DCUNet
from ._fno import FNO
from ._resnet import ResNet
from ._unet import UNet
from ._vit import ViT

__all__ = ["DCCRN", "FNO", "DCUNet", "ResNet", "UNet", "ViT"]
