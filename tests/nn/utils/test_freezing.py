"""Frozen norms keep their statistics, whoever calls `train()`."""

import copy
import pickle

import pytest
import torch
from torch import nn

import pairnn.nn as pnn
from pairnn.nn.utils import freeze_bn, unfreeze_bn, update_bn

X = 3 + torch.linspace(-5, 5, 8 * 2 * 6 * 2).view(8, 2, 6, 2).sin()


def network():
    instance = pnn.InstanceNorm1d(2, track_running_stats=True)
    return nn.Sequential(pnn.BatchNorm1d(2), instance, pnn.Abs(), nn.BatchNorm1d(2))


def changed(model, state):
    return {key for key, x in model.state_dict().items() if not torch.equal(x, state[key])}


@pytest.mark.parametrize(
    "through",
    [
        lambda model: model,
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        pnn.SyncBatchNorm.convert_sync_batchnorm,
        torch.fx.symbolic_trace,
    ],
)
def test_a_frozen_model_trains_as_it_evaluates(through):
    model = network()
    expected, state = model.eval()(X), copy.deepcopy(model.state_dict())
    model = through(freeze_bn(model)).train()
    torch.testing.assert_close(model(X), expected)
    assert not changed(model, state)
    assert not any(p.requires_grad for p in model.parameters())

    unfreeze_bn(model)(X)
    assert {"0.running_var", "1.running_var", "3.running_var"} <= changed(model, state)
    assert all(p.requires_grad for p in model.parameters())


def test_unfreezing_restores_only_what_freezing_took():
    model = network()
    model[0].bias.requires_grad_(False)
    unfreeze_bn(freeze_bn(freeze_bn(model)).eval())
    assert [p.requires_grad for p in model[0].parameters()] == [True, False]
    assert not model[0].training
    assert model.train()[0].training


def test_the_parameters_may_go_on_learning():
    model = freeze_bn(network(), parameters=False).train()
    model(X).sum().backward()
    assert all(p.grad.any() for p in model.parameters())
    assert model[0].num_batches_tracked == 0


@pytest.mark.parametrize("update_bn", [update_bn, torch.optim.swa_utils.update_bn])
def test_update_bn_passes_over_a_frozen_norm(update_bn):
    model = nn.Sequential(pnn.BatchNorm1d(2), pnn.BatchNorm1d(2), pnn.Abs(), nn.BatchNorm1d(2))
    model(X)
    freeze_bn(model[0]), freeze_bn(model[3])
    state = copy.deepcopy(model.eval().state_dict())
    update_bn([X], model)
    assert changed(model, state) == {"1.running_mean", "1.running_var"}
    assert not any(module.training for module in unfreeze_bn(model).modules())


def test_a_magnitude_norm_is_updated_and_frozen_like_the_others():
    norm = pnn.MagnitudeBatchNorm1d(2)
    update_bn([X], norm)
    freeze_bn(norm).train()(2 * X)
    torch.testing.assert_close(norm.running_mean, X.norm(dim=-1).mean((0, 2)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::lightning", "ignore::UserWarning")
@pytest.mark.parametrize("ours", [False, True])
def test_under_lightning(ours):
    """Lightning's own freezing holds our statistics, with or without `freeze_bn`."""
    lightning = pytest.importorskip("lightning.pytorch")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.backbone = nn.Sequential(pnn.Conv1d(2, 2, 1), pnn.BatchNorm1d(2))
            self.head = pnn.Linear(6, 1)

        def training_step(self, batch):
            return self.head(self.backbone(batch)).square().mean()

        validation_step = training_step

        def on_train_epoch_start(self):
            self.train()

        def configure_optimizers(self):
            return torch.optim.SGD(self.head.parameters(), 0.1)

    class Finetuning(lightning.callbacks.BaseFinetuning):
        def freeze_before_training(self, module):
            if ours:
                freeze_bn(module.backbone)
            self.freeze(module.backbone, train_bn=False)

        def finetune_function(self, module, epoch, optimizer):
            if epoch == 2:
                seen.append(changed(module, state))
                self.unfreeze_and_add_param_group(unfreeze_bn(module.backbone), optimizer)

    model, seen = Model(), []
    state = copy.deepcopy(model.state_dict())
    lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        callbacks=[Finetuning()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(model, *[torch.utils.data.DataLoader(X, 4)] * 2)
    statistics = {f"backbone.1.{name}" for name, _ in model.backbone[1].named_buffers()}
    assert seen == [{"head.weight", "head.bias"}]
    assert changed(model, state) >= {"backbone.1.weight", *statistics}
