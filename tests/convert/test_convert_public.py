"""Models of timm, transformers and MONAI through `complexify`. benchmarks/zoo.py tries more."""

import copy
import pickle
import warnings

import pytest
import torch
from real_models import image, varied
from torch.testing import assert_close

import pairnn
from pairnn import nn as pnn
from pairnn.convert import complexify

pytestmark = pytest.mark.slow
BLOCKS = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def quiet_libraries():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"timm|transformers|monai|torch\.jit")
        yield


def vit():
    from transformers import ViTConfig, ViTModel

    return ViTModel(ViTConfig(**BLOCKS, intermediate_size=8, image_size=8, patch_size=4)).eval()


def beit():
    from timm.models.beit import Beit

    return varied(Beit(8, 4, embed_dim=8, depth=1, num_heads=2, use_rel_pos_bias=True)).eval()


def test_a_timm_model_keeps_its_methods_and_attributes():
    real, x = beit(), image(2, 3, 8, 8)
    model, z = complexify(real, x), pairnn.from_real(x)
    assert isinstance(model, type(real))
    assert model.no_weight_decay() == real.no_weight_decay()
    assert_close(model.forward_features(z), pairnn.from_real(real.forward_features(x)))
    assert model.get_classifier() is model.head
    model.reset_classifier(5)
    assert (type(model.head), model.num_classes) == (pnn.Linear, 5)
    assert model.double()(z).shape == (2, 5)


def test_position_biases_stay_real_and_learn():
    from timm.models.levit import Attention

    name = "blocks.0.attn.relative_position_bias_table"
    levit = varied(Attention(8, 2, 2, resolution=2))
    for real, shape, key in (beit(), (2, 3, 8, 8), name), (levit, (2, 4, 8), "attention_biases"):
        model = complexify(real, image(*shape))
        model.train()
        model(image(*shape, 2)).square().sum().backward()
        bias = model.get_parameter(key)
        assert bias.shape == real.get_parameter(key).shape
        assert bias.grad.any()
        model.load_state_dict(model.state_dict() | {key: pairnn.from_real(torch.ones_like(bias))})
        assert (bias == 1).all()


def test_a_transformers_model_keeps_its_output_class_and_keywords():
    real, x = vit(), torch.randn(2, 3, 8, 8)
    model = complexify(real, (), example_kwargs={"pixel_values": x})
    model.layers[0].register_forward_hook(lambda m, args, output: shapes.append(output.shape))
    options = {"output_hidden_states": True, "interpolate_pos_encoding": True}
    x, shapes = torch.randn(1, 3, 12, 8), []
    expected, actual = real(x, **options), model(pixel_values=pairnn.from_real(x), **options)
    assert type(actual) is type(expected)
    assert_close(dict(actual), dict(expected))
    assert shapes == [(1, 7, 8, 2)]
    assert (model.config.hidden_size, model.dtype) == (8, torch.float32)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    model, z = complexify(vit(), torch.randn(2, 3, 8, 8)).train(), pairnn.randn(2, 3, 8, 8)
    other = copy.deepcopy(model)
    other.gradient_checkpointing_enable({"use_reentrant": reentrant})
    for each in (model, other):
        each(z).pooler_output.sum().backward()
    assert_close(*[[p.grad for p in each.parameters()] for each in (model, other)])


def test_a_transformers_model_pickles_compiles_and_exports():
    model, z = complexify(vit(), torch.randn(2, 3, 8, 8), imag="noise"), pairnn.randn(2, 3, 8, 8)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    exported = torch.export.export(model, (z,)).module()
    for other in (pickle.loads(pickle.dumps(model)), compiled, exported):
        assert_close(other(z).last_hidden_state, model(z).last_hidden_state)


def test_a_language_model_generates():
    from transformers import LlamaConfig, LlamaForCausalLM

    real = LlamaForCausalLM(LlamaConfig(**BLOCKS, intermediate_size=8, vocab_size=30)).eval()
    tokens = torch.tensor([[3, 7, 5]])
    results = [m.generate(tokens, max_new_tokens=4) for m in (real, complexify(real, tokens))]
    assert torch.equal(*results)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="MONAI needs TorchScript")
def test_a_monai_u_net_at_a_size_that_it_must_pad():
    from monai.networks.nets import BasicUNet

    real, x = BasicUNet(2, 1, 2, (2,) * 6), torch.randn(1, 1, 37, 34)
    model = complexify(real, torch.randn(1, 1, 32, 32))
    assert_close(model(pairnn.from_real(x)), real(x), rtol=1e-3, atol=1e-3)
