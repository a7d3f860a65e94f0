"""A fused layer has the weights that its two layers would use, or is refused."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import pairnn.nn as pnn
from pairnn.nn.utils import fuse_conv_bn

CHANGES = {
    "our pruning": lambda conv, bn: pnn.utils.prune_magnitude(conv, 0.5),
    "torch's pruning": lambda conv, bn: prune.l1_unstructured(conv, "weight", 0.5),
    "a pruned bias": lambda conv, bn: prune.l1_unstructured(conv, "bias", 0.5),
    "a pruned norm": lambda conv, bn: prune.l1_unstructured(bn, "weight", 0.25),
    "adapters": lambda conv, bn: pnn.utils.add_adapters(conv, 1),
    "spectral norm": lambda conv, bn: pnn.utils.spectral_norm(conv),
    "spectral norm as a hook": lambda conv, bn: nn.utils.spectral_norm(conv),
    "weight norm as a hook": lambda conv, bn: nn.utils.weight_norm(conv),
    "variational": lambda conv, bn: pnn.utils.to_variational(conv),
    "folded": lambda conv, bn: pnn.utils.fold_parameters(nn.Sequential(conv, bn)),
    "synchronised": lambda conv, bn: nn.SyncBatchNorm.convert_sync_batchnorm(bn),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_it_takes_the_current_weights_and_changes_nothing(change):
    model, x = (
        nn.Sequential(pnn.Conv1d(2, 3, 3), pnn.BatchNorm1d(3).eval()),
        torch.randn(4, 2, 9, 2),
    )
    change(*model)
    for parameter in model.parameters():  # as an optimizer or a checkpoint would
        nn.init.normal_(parameter)
    state = copy.deepcopy(model.state_dict())
    fused = fuse_conv_bn(*model)
    assert model[0].training
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    torch.testing.assert_close(fused(x), model.eval()(x), atol=1e-4, rtol=1e-4)


def test_what_the_fused_layer_would_not_run_is_refused():
    class Doubled(pnn.Conv1d):
        def forward(self, input):
            return 2 * super().forward(input)

    conv, norm = pnn.Conv1d(2, 3, 3), pnn.BatchNorm1d(3).eval()
    with pytest.raises(TypeError, match="Doubled has its own `forward`"):
        fuse_conv_bn(Doubled(2, 3, 3), norm)
    norm.register_forward_hook(lambda module, args, output: 2 * output)
    with pytest.raises(ValueError, match="forward hooks"):
        fuse_conv_bn(conv, norm)
