"""A guard that shows that code ran in real operations alone."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class NoComplexKernel(TorchDispatchMode):
    """Raises if any of torch's kernels takes or makes a complex tensor.

    With `views`, a model may keep native constants and see them as floats.
    """

    def __init__(self, views: bool = False) -> None:
        super().__init__()
        self.views = views

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor)]
        if any(x.is_complex() for x in tensors) and not (self.views and func.is_view):
            raise RuntimeError(f"{func} is a complex kernel")
        return result
