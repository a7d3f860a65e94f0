"""Models of timm and transformers: the command, and versions 2 and 3 of the file format.

Format version 2 is promised, so the files in tests/data/version-2 must never be written again.
"""

import copy
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from pins import seeded
from torch import nn
from torch.testing import assert_close

import pairnn
from pairnn import nn as pnn
from pairnn._cli import main
from pairnn._core.trees import leaves
from pairnn.convert import ConversionError, complexify, load, save
from pairnn.convert._sources.torchvision import weightless

PINNED = Path(__file__).parents[2] / "data" / "version-2"
VIT = {"img_size": 16, "patch_size": 8, "embed_dim": 8, "depth": 1, "num_heads": 2}
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
DINO = SIZES | {"image_size": 16, "patch_size": 8, "mlp_ratio": 1}
STOCK = {"version": 2, "readout": "real", "mix_parts": False, "layers": {}, "attributes": {}}
TIMM = STOCK | {"library": "timm", "architecture": "test_vit", "config": VIT}
NEWEST = TIMM | {"version": 3, "rules": 2, "inputs": {}, "generation": {}}


def dino(kind="Dinov2Model", **options):
    return getattr(transformers, kind)(transformers.Dinov2Config(**DINO | options))


def from_transformers(architecture, model_type, **config):
    config["model_type"] = model_type
    return STOCK | {"library": "transformers", "architecture": architecture, "config": config}


def timm_with(**config):
    return TIMM | {"config": VIT | config}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(autouse=True)
def _trials_only_in_slow_tests(request, monkeypatch):
    """Each takes a process, and seconds to import the library there."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("pairnn.convert._files.store.try_out", lambda description: None)


def write(path, description, tensors=None):
    tensors = tensors or {"x": torch.zeros(1)}
    safetensors.torch.save_file(tensors, path, {"pairnn": json.dumps(description)})


def header(path):
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["pairnn"])


def assert_comes_back(model, path, *inputs):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) / 10)
    save(model, path, force=True)
    loaded = load(path)
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    for mode in (False, True):
        outputs = []
        for each in model, loaded:
            torch.manual_seed(0)
            outputs.append(each.train(mode)(*inputs))
        assert type(outputs[0]) is type(outputs[1])
        assert_close(*map(leaves, outputs))
    return loaded


def test_a_file_written_by_hand_as_the_manual_describes_it(path):
    real = timm.create_model("test_vit", **VIT).eval()
    real.head = nn.Linear(8, 3)
    real.norm.eps = 0.5
    tensors = {
        key: x if "norm" in key and key.endswith("weight") else pairnn.from_real(x).contiguous()
        for key, x in real.state_dict().items()
    }
    arguments = {"in_features": 8, "out_features": 3}
    head = {"type": "pairnn.nn.Linear", "arguments": arguments, "converted": False}
    write(path, TIMM | {"layers": {"head": head}, "attributes": {"norm.eps": 0.5}}, tensors)
    x = torch.randn(2, 3, 16, 16)
    assert_close(load(path)(pairnn.from_real(x)), real(x))


@pytest.mark.parametrize("name", ["timm-resnet", "timm-vit", "transformers-dinov2"])
def test_a_pinned_file_gives_its_pinned_answer(name):
    expected = json.loads((PINNED / "answers.json").read_text())[name]
    model = load(PINNED / f"{name}.safetensors").double()
    output = leaves(model(seeded("image", 1, 2, 16, 16, 2)))[0]
    assert_close(output, torch.tensor(expected, dtype=torch.float64), rtol=1e-8, atol=1e-10)


def test_a_timm_model_with_its_own_configuration_and_a_reset_head(path):
    real = timm.create_model("test_vit", **VIT | {"depth": 2}, in_chans=1, drop_path_rate=0.5)
    real.reset_classifier(5, global_pool="token")
    model = complexify(real, torch.randn(2, 1, 16, 16), readout="abs", mix_parts=True)
    loaded = assert_comes_back(model, path, pairnn.randn(8, 1, 16, 16))
    assert (loaded.num_classes, header(path)["layers"]) == (5, {})
    assert_comes_back(loaded.double(), path, pairnn.randn(8, 1, 16, 16).double())


def test_layers_that_were_replaced_before_and_after_the_conversion(path):
    real = timm.create_model("test_resnet", norm_layer=nn.InstanceNorm2d)
    real.layer4, real.act1, real.fc = nn.Identity(), nn.GELU(), nn.Identity()
    model = complexify(real, torch.randn(2, 3, 32, 32), readout=None)
    model.conv1[0] = pnn.Conv2d(1, model.conv1[0].out_channels, 5, padding=2)
    model.fc = nn.Sequential(pnn.Dropout(0.3), pnn.Linear(192, 4), pnn.ModReLU(4))
    assert_comes_back(model, path, pairnn.randn(2, 1, 32, 32))


def test_a_model_whose_norms_are_frozen(path):
    model = complexify(timm.create_model("test_resnet"), torch.randn(2, 3, 32, 32))
    pairnn.convert.save(pnn.utils.freeze_bn(model), path)
    z = pairnn.randn(2, 3, 32, 32)
    assert_close(pairnn.convert.load(path)(z), model.eval()(z))


def test_a_model_that_returns_feature_maps(path):
    real = timm.create_model("test_resnet", features_only=True, out_indices=(1, 2))
    model = complexify(real, torch.randn(2, 3, 32, 32))
    assert_comes_back(model, path, pairnn.randn(2, 3, 32, 32))


def test_a_constructor_may_draw_until_its_values_are_within_bounds():
    with weightless():
        assert torch.full((99,), 9.0).normal_().max() < 9


def test_a_model_whose_constructor_runs_its_layers(path):
    real = timm.create_model("vit_tiny_r_s16_p8_224", img_size=32, num_classes=2)
    real.blocks = real.blocks[:1]
    assert_comes_back(complexify(real, torch.randn(1, 3, 32, 32)), path, pairnn.randn(1, 3, 32, 32))


def test_a_transformers_model_with_a_new_head_and_a_layer_less(path):
    real = dino("Dinov2ForImageClassification", num_channels=1, attn_implementation="eager")
    real.config.name_or_path = real.name_or_path = "/home/somebody/private"
    model = complexify(real, torch.randn(1, 1, 16, 16))
    model.classifier, model.num_labels = pnn.Linear(16, 7), 7
    del model.dinov2.encoder.layer[0]
    loaded = assert_comes_back(model, path, pairnn.randn(2, 1, 16, 16))
    assert loaded.num_labels == 7
    assert b"somebody" not in path.read_bytes()


def test_tied_weights_and_buffers_that_a_state_dict_omits(path):
    config = transformers.BertConfig(**SIZES, vocab_size=11, intermediate_size=4)
    tokens = torch.randint(11, (2, 5))
    loaded = assert_comes_back(
        complexify(transformers.BertForMaskedLM(config), tokens), path, tokens
    )
    assert loaded.cls.predictions.decoder.weight is loaded.bert.embeddings.word_embeddings.weight


def twice_in_training(model, x):
    return type(model)._pos_embed(model, x) * (1 + model.training)


def vit():
    """Its head is zero, which hides all before it."""
    real = timm.create_model("test_vit", **VIT)
    nn.init.zeros_(real.head.weight)
    real.blocks[0].attn.fused_attn = False
    return complexify(real, torch.randn(2, 3, 16, 16))


@pytest.mark.parametrize(
    "scale", [np.float32(9), np.float64(9), torch.tensor(9.0), torch.arange(4.0) + 9], ids=repr
)
def test_an_option_of_numpy_or_a_tensor_is_stored(path, scale):
    model = vit()
    model.blocks[0].attn.scale = scale
    loaded = assert_comes_back(model, path, pairnn.randn(2, 3, 16, 16))
    assert np.array_equal(loaded.blocks[0].attn.scale, scale)


def test_a_configuration_with_numpy_numbers(path):
    real = dino(layer_norm_eps=np.float64(0.5))
    real.config.hidden_dropout_prob = np.float64(0)
    assert_comes_back(complexify(real, torch.randn(1, 3, 16, 16)), path, pairnn.randn(1, 3, 16, 16))


@pytest.mark.parametrize(
    ("change", "mode"),
    [
        (lambda m: setattr(m.blocks[0].attn, "scale", torch.tensor(99).to(torch.uint16)), "eval"),
        (lambda m: setattr(m, "forward_head", lambda x, **options: x), "eval"),
        (lambda m: setattr(m, "_pos_embed", lambda x: twice_in_training(m, x)), "training"),
    ],
    ids=["option", "method", "private method"],
)
def test_what_only_the_answers_show_is_refused(path, change, mode):
    model = vit()
    change(model)
    with pytest.raises(ConversionError, match=f"in {mode} mode it would give other answers"):
        save(model, path)
    assert not path.exists()


@pytest.mark.parametrize("name", ["loss_function", "generate"])
def test_a_function_that_the_forward_pass_does_not_reach_is_refused(path, name):
    model = complexify(tied_llama(), torch.ones(1, 3, dtype=torch.long))
    setattr(model, name, lambda *args, **options: 0)
    with pytest.raises(ConversionError, match=f"function that is set as _?{name}"):
        save(model, path)


def test_a_dtype_that_load_would_refuse_is_not_written(path):
    model = complexify(timm.create_model("test_resnet"), torch.randn(2, 3, 32, 32))
    with pytest.raises(ConversionError, match=r"num_batches_tracked has dtype torch\.float64"):
        save(model.type(torch.float64), path)
    assert not path.exists()


def tied_llama():
    sizes = {"vocab_size": 5, "intermediate_size": 4, "tie_word_embeddings": True}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, **sizes)).eval()


def test_the_command_with_tied_weights(path, tmp_path, capsys):
    real, tokens, file = tied_llama(), torch.randint(5, (2, 4)), tmp_path / "w"
    tied_llama().save_pretrained(tmp_path / "base")
    command = ["convert", f"transformers:{tmp_path / 'base'}", "--weights", str(file)]
    command += ["-o", str(path)]
    once = {key: x for key, x in real.state_dict().items() if key != "lm_head.weight"}
    for content, words in (
        (once | {"lm_head.weight": torch.randn(5, 8)}, "the model ties them"),
        ({"net": once, "ema": dict(once)}, "Choose one with --prefix"),
    ):
        torch.save(content, file)
        assert main(command) == 1
        assert words in capsys.readouterr().err
    torch.save(once, file)
    assert main(command) == 0
    assert_close(load(path)(tokens).logits, real(tokens).logits)


def test_saving_leaves_the_model_and_the_generator_alone_and_stores_no_cache(path):
    model = complexify(timm.create_model("test_resnet"), torch.randn(2, 3, 32, 32))
    model.last_features = torch.full((9,), 1234.5)
    before, seed = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    save(model, path)
    assert_close((model.state_dict(), torch.get_rng_state()), (before, seed), rtol=0, atol=0)
    assert (model.training, header(path)["attributes"]) == (True, {})


def test_a_file_keeps_the_rules_that_it_was_made_with(path):
    """Llama's norm is written by hand. Versions 1 and 2 have it divide by the mean of z^2."""
    config = transformers.LlamaConfig(**SIZES, vocab_size=5, intermediate_size=4)
    model = complexify(transformers.LlamaModel(config), torch.ones(1, 3, dtype=torch.long))
    save(model, path)
    new, z = header(path), torch.randn(1, 3, 8, dtype=torch.complex64)
    old = {key: new[key] for key in TIMM} | {"version": 2}
    tensors = safetensors.torch.load(path.read_bytes())
    for description, squares in (new, z.abs() ** 2), (old, z**2):
        write(path, description, tensors)
        for _ in range(2):  # as it was written, and after it was saved again
            loaded = load(path)
            expected = z * (squares.mean(-1, True) + config.rms_norm_eps).rsqrt()
            assert_close(pairnn.to_complex(loaded.norm(pairnn.from_complex(z))), expected)
            save(loaded, path, force=True)


def test_a_loaded_model_knows_which_inputs_are_real(path):
    real, x = timm.create_model("test_vit", **VIT).eval(), torch.randn(2, 3, 16, 16)
    save(complexify(real, x), path)
    assert_close(load(path)(x), real(x))


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    sizes = {f"{half}_{key}": x for half in ("encoder", "decoder") for key, x in sizes.items()}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
    lengths = {"max_source_positions": 4, "max_target_positions": 9, "num_mel_bins": 3}
    config = transformers.WhisperConfig(
        **sizes, **tokens, **lengths, d_model=8, vocab_size=12, decoder_start_token_id=1
    )
    real = transformers.WhisperForConditionalGeneration(config).eval()
    real.generation_config = transformers.GenerationConfig(
        **tokens,
        decoder_start_token_id=1,
        max_length=8,
        is_multilingual=True,
        lang_to_id={"<|en|>": 2, "<|de|>": 3},
        task_to_id={"transcribe": 4},
        no_timestamps_token_id=11,
        suppress_tokens=[0, 1, 2, 3, 4, 11],
    )
    return real


@pytest.mark.parametrize("own_weights", [False, True])
def test_a_loaded_whisper_generates_as_the_original_does(path, tmp_path, own_weights):
    real, x = whisper(), torch.randn(1, 3, 8)
    real.save_pretrained(tmp_path / "whisper")
    torch.save(real.state_dict(), tmp_path / "tuned.pt")
    weights = ["--weights", str(tmp_path / "tuned.pt")] * own_weights
    assert main(["convert", f"transformers:{tmp_path / 'whisper'}", "-o", str(path), *weights]) == 0
    assert_close(
        load(path).generate(pairnn.from_real(x), language="de"), real.generate(x, language="de")
    )


def test_save_pretrained_writes_nothing_that_would_not_load(tmp_path):
    model = complexify(dino("Dinov2ForImageClassification"), torch.randn(1, 3, 16, 16))
    for each in model, model.dinov2:
        with pytest.raises(ConversionError, match=r"pairnn\.convert\.save"):
            each.save_pretrained(tmp_path / "out")
    assert not list(tmp_path.iterdir())


class Own(nn.Module):
    def forward(self, x):
        return x


def test_what_a_file_cannot_say_is_refused(path):
    x = torch.randn(1, 3, 16, 16)
    real = timm.create_model("test_vit", **VIT)
    ruled = complexify(real, x, rules={torch.cat: pairnn.cat})
    real.head = Own()
    for model, place in (ruled, "the model"), (complexify(real, x), "head"):
        with pytest.raises(ConversionError, match=rf"(?s)differs from test_vit.* at {place}"):
            save(model, path)
    with pytest.raises(ConversionError, match="not a whole model"):
        save(ruled.patch_embed, path)
    assert not path.exists()


def layer(kind, **arguments):
    return TIMM | {"layers": {"head": {"type": kind, "arguments": arguments, "converted": False}}}


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (TIMM | {"library": "this"}, "cannot have library"),
        (TIMM | {"architecture": "local-dir:here"}, "timm has no architecture"),
        (TIMM | {"config": []}, "cannot have config"),
        (TIMM | {"mix_parts": 1}, "cannot have mix_parts"),
        (NEWEST | {"rules": 3}, "cannot have rules"),
        (NEWEST | {"inputs": {"": 1}}, "makes no model"),
        (NEWEST | {"generation": {"max_length": 3}}, "no generation settings"),
        (NEWEST | {"attributes": {"norm.eps": {"array": [0], "dtype": "O"}}}, "makes no model"),
        (TIMM | {"code": ""}, "must have the fields"),
        (timm_with(checkpoint_path="other.safetensors"), "has checkpoint_path"),
        (timm_with(pretrained=True), "has pretrained"),
        (timm_with(num_heads=3), "makes no model"),
        (timm_with(num_classes=2**31), "do not fit test_vit"),
        (layer("this.s"), "not a layer of"),
        (layer("torch.nn.Parameter"), "not a layer of"),
        (TIMM | {"layers": {"training": None}}, "not a layer of the model"),
        (TIMM | {"layers": {"no.such": 3}}, "makes no model"),
        (TIMM | {"attributes": {"forward": 1}}, "not a plain option"),
        (TIMM | {"attributes": {"_modules": 1}}, "not a plain option"),
        (from_transformers("Dinov2Model", "this"), "no model_type"),
        (from_transformers("torch", "dinov2"), "no dinov2 model"),
        (from_transformers("Dinov2Model", "dinov2", a=[{"auto_map": {}}]), "has auto_map"),
        (from_transformers("Dinov2Model", "dinov2", attn_implementation="a/b"), "has attn_impl"),
        (from_transformers("Dinov2Model", "dinov2", __class__="a"), "has __class__"),
    ],
)
def test_a_bad_description(path, description, message):
    write(path, description)
    with pytest.raises(ConversionError, match=message):
        load(path)
    assert "this" not in sys.modules


def test_a_library_that_is_not_installed(path, monkeypatch):
    write(path, TIMM)
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ConversionError, match=r'pip install ".\[timm\]"'):
        load(path)


@pytest.fixture
def own_hub(tmp_path, monkeypatch):
    """New processes take this socket for the hub. Nothing may connect to it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        yield
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="memory is limited on Linux only")
def test_the_limits_of_a_trial(own_hub, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    backbone = {"backbone": f"local-dir:{tmp_path}"}
    remote = {"backbone": "a/b", "backbone_kwargs": {"depths": [1]}}
    cases = {
        "^$": TIMM,
        "allocate": from_transformers("BertModel", "bert", max_position_embeddings=2**30),  # 8 GiB
        "would open .*config.json": from_transformers("TimmBackbone", "timm_backbone", **backbone),
        "would (open|use the network)": from_transformers("DetrModel", "detr", **remote),
    }
    script = """
import json, sys
from pairnn.convert._files.trial import Confinement
confinement = Confinement()
print(json.dumps([confinement.problem(description) for description in sys.argv[1:]]))
"""
    command = [sys.executable, "-c", script, *map(json.dumps, cases.values())]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True).stdout
    for pattern, problem in zip(cases, json.loads(output), strict=True):
        assert re.search(pattern, problem)


@pytest.mark.slow
def test_load_builds_nothing_that_failed_its_trial(path):
    stock = {"num_classes": 3, "in_channels": 3, "image_size": 224}
    stock |= {"auxiliary": False, "transform_input": False}
    edited = layer("torch.nn.Transformer", d_model=1, nhead=1, num_encoder_layers=10**4)
    write(path, edited | {"library": "torchvision", "architecture": "alexnet", "config": stock})
    with pytest.raises(ConversionError, match="more than 20,000 modules"):
        load(path)


def test_the_command_with_a_folder_of_transformers(path, tmp_path):
    real, x = dino().eval(), torch.randn(2, 1, 16, 16)
    real.save_pretrained(tmp_path / "dino")
    command = ["convert", f"transformers:{tmp_path / 'dino'}", "-o", str(path)]
    assert main([*command, "--in-channels", "1", "--num-classes", "3", "--mix-parts"]) == 0
    model = load(path)
    assert model(pairnn.from_real(x)).logits.shape == (2, 3)
    features = model.dinov2(pairnn.from_real(x)).last_hidden_state
    assert_close(pairnn.real(features), real(x.expand(-1, 3, -1, -1)).last_hidden_state)
    assert header(path)["mix_parts"]


def test_the_command_runs_no_remote_code(path, tmp_path, capsys):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'evidence')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert main(["convert", f"transformers:{tmp_path}", "-o", str(path)]) == 1
    assert "custom code" in capsys.readouterr().err
    assert not (tmp_path / "evidence").exists()


def test_the_command_with_a_checkpoint_of_a_timm_model(path, tmp_path, capsys):
    real, x = timm.create_model("test_resnet", num_classes=3).eval(), torch.randn(2, 3, 32, 32)
    torch.save(
        {"state_dict": {f"net.{k}": v for k, v in real.state_dict().items()}}, tmp_path / "w"
    )
    command = ["convert", "timm:test_resnet", "--weights", str(tmp_path / "w"), "-o", str(path)]
    assert main(command) == 1
    assert "wrong shape: fc.weight" in capsys.readouterr().err
    assert main([*command, "--num-classes", "3"]) == 0
    assert_close(load(path)(pairnn.from_real(x)), real(x))


def test_the_commands_names(path, capsys):
    assert main(["convert", "timm:", "--list"]) == 0
    assert "resnet18.a1_in1k" in capsys.readouterr().out.split()
    for name, message in ("timm:resnet_18", "Did you mean resnet18?"), ("keras:a", "not a library"):
        assert main(["convert", name, "-o", str(path)]) != 0
        assert message in capsys.readouterr().err


@pytest.mark.slow
def test_pretrained_models_give_their_answers_in_a_new_process(tmp_path, request):
    from skimage import data

    originals = {
        "timm:resnet18.a1_in1k": timm.create_model("resnet18.a1_in1k", pretrained=True),
        "transformers:facebook/dinov2-small": transformers.AutoModel.from_pretrained(
            "facebook/dinov2-small", use_kernels=False
        ),
    }
    files = [str(tmp_path / name.partition(":")[0]) for name in originals]
    for name, file in zip(originals, files, strict=True):
        assert main(["convert", name, "-o", file]) == 0
    cat = torch.from_numpy(data.chelsea()[::2, ::2]).permute(2, 0, 1)[None] / 64 - 2
    torch.save(pairnn.from_real(cat), tmp_path / "io.pt")
    script = """
import sys, torch, pairnn
assert not {"timm", "transformers"} & set(sys.modules)
z, (resnet, dino) = torch.load(sys.argv[1]), map(pairnn.convert.load, sys.argv[2:])
with torch.no_grad():
    torch.save([resnet(z), dino(z).last_hidden_state], sys.argv[1])
"""
    request.getfixturevalue("own_hub")
    subprocess.run([sys.executable, "-c", script, tmp_path / "io.pt", *files], check=True)
    with torch.no_grad():
        expected = [leaves(real.eval()(cat))[0] for real in originals.values()]
    assert_close(torch.load(tmp_path / "io.pt"), expected, rtol=0, atol=1e-3)


def detr():
    stages = {"embedding_size": 8, "hidden_sizes": [8, 8], "depths": [1, 1]}
    backbone = transformers.ResNetConfig(**stages, out_features=["stage2"])
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    sizes = {f"{half}_{key}": x for half in ("encoder", "decoder") for key, x in sizes.items()}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=8, num_queries=2, **sizes)
    return transformers.DetrModel(config), torch.randn(1, 3, 32, 32)


def mixtral():
    sizes = {"intermediate_size": 8, "num_key_value_heads": 1, "num_local_experts": 3}
    config = transformers.MixtralConfig(
        **SIZES, **sizes, vocab_size=9, experts_implementation="eager"
    )
    return transformers.MixtralModel(config), torch.randint(9, (1, 5))


@pytest.mark.slow
@pytest.mark.parametrize("make", [detr, mixtral])
def test_models_with_a_backbone_or_experts_are_stored(make, tmp_path):
    real, x = make()
    save(complexify(real.eval(), x), tmp_path / "model")
    output = load(tmp_path / "model")(pairnn.from_real(x) if x.is_floating_point() else x)
    assert_close(output.last_hidden_state, real(x).last_hidden_state, atol=1e-4, rtol=1e-4)
