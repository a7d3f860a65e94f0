"""`save`, `load`, and the `pairnn convert` command."""

import copy
import errno
import importlib.util
import json
import subprocess
import sys
from urllib.error import URLError

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from torch import nn

import pairnn
from pairnn import nn as pnn
from pairnn._cli import main
from pairnn._cli.convert import _export
from pairnn.convert import ConversionError, complexify, load, save
from pairnn.convert._sources.checkpoints import carry_over, pretrained
from pairnn.convert._sources.torchvision import Recipe

NAME = "squeezenet1_1"  # the cheapest
RECIPE = {
    "version": 1,
    "architecture": NAME,
    "num_classes": 3,
    "in_channels": 3,
    "image_size": 224,
    "auxiliary": False,
    "transform_input": False,
    "readout": "real",
}


@pytest.fixture(scope="module")
def real():
    torch.manual_seed(0)
    return torchvision.models.get_model(NAME, num_classes=3).eval()


@pytest.fixture(scope="module")
def converted(real):
    return complexify(real, torch.randn(1, 3, 32, 32))


@pytest.fixture
def model(converted):
    return copy.deepcopy(converted)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_format_version_1(path):
    """A file written by hand as docs/model-files.md describes it. This test must never change."""
    real, tensors = torchvision.models.shufflenet_v2_x0_5(num_classes=3).eval(), {}
    for key, x in real.state_dict().items():
        if x.ndim == 1:
            x.add_(torch.rand_like(x) / 4)
        gain_or_variance = x.ndim == 1 and key.endswith(("weight", "running_var"))
        stays = gain_or_variance or key.endswith("num_batches_tracked")
        tensors[key] = x if stays else torch.stack((x, torch.zeros_like(x)), -1)
    recipe = RECIPE | {"architecture": "shufflenet_v2_x0_5"}
    safetensors.torch.save_file(tensors, path, {"pairnn": json.dumps(recipe)})
    model, x = load(path), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(model(pairnn.from_real(x)), real(x))
    assert (model.conv1[1].mode, type(model.conv1[2]), type(model.maxpool)) == (
        "circular",
        pnn.CReLU,
        pnn.Split,
    )
    save(model, path, force=True)
    assert_equal(safetensors.torch.load_file(path), tensors)
    with safetensors.safe_open(path, "pt") as file:
        assert json.loads(file.metadata()["pairnn"]) == recipe


def test_a_fine_tuned_model_with_a_new_head_and_stem_comes_back_exactly(model, path):
    model.classifier[1], model.features[0] = pnn.Conv2d(512, 5, 1), pnn.Conv2d(2, 64, 3, 2)
    model._conversion.readout, z = "abs", pairnn.randn(2, 2, 32, 32)
    model.train()(z).sum().backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    save(model, path)
    seed = torch.get_rng_state()
    loaded = load(path)
    assert torch.equal(torch.get_rng_state(), seed)
    path.write_bytes(b"")  # the model does not depend on the file
    assert_equal(loaded.state_dict(), model.state_dict())
    assert_equal(loaded(z), model.eval()(z))
    assert all(p.requires_grad for p in loaded.parameters())


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.classifier.append(pnn.Cardioid()),
        lambda m: m.features.__setitem__(1, pnn.ZReLU()),
        lambda m: setattr(m.classifier[0], "p", 0.1),
        lambda m: setattr(m.classifier[0], "p", np.float32(0.1)),
        lambda m: setattr(m.features[0], "stride", tuple(np.array([1, 1]))),
        lambda m: m.classifier.append(pnn.Linear(np.int64(1), np.int64(1))),
    ],
    ids=["layer added", "layer swapped", "option", "NumPy float", "NumPy ints", "NumPy sizes"],
)
def test_other_changes_are_stored(model, path, change, monkeypatch):
    monkeypatch.setattr("pairnn.convert._files.store.try_out", lambda description: None)  # slow
    change(model)
    save(model, path)
    with safetensors.safe_open(path, "pt") as file:
        assert json.loads(file.metadata()["pairnn"])["version"] == 3
    outputs, z = [], pairnn.randn(2, 3, 32, 32)
    for each in model, load(path):
        torch.manual_seed(0)
        outputs.append(each.train()(z))
    assert_equal(*outputs)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.classifier.append(pnn.Split(nn.Softshrink())),
        lambda m: setattr(m.features[4].expand1x1, "weight", m.features[3].expand1x1.weight),
        lambda m: m.features.register_forward_hook(lambda *args: None),
    ],
    ids=["layer that holds a layer", "tie", "hook"],
)
def test_what_load_cannot_rebuild_is_refused_before_writing(model, path, change):
    change(model)
    with pytest.raises(ConversionError, match=r"(?s)differs from squeezenet1_1.*state_dict"):
        save(model, path)
    assert not list(path.parent.iterdir())


def test_other_models_are_refused_with_the_fix(real, path):
    for model in real, complexify(nn.Sequential(nn.Linear(2, 2)), torch.randn(2)):
        with pytest.raises(ConversionError, match="state_dict"):
            save(model, path)


def test_an_existing_file_outlives_a_refusal_and_a_failed_write(model, path):
    resource = pytest.importorskip("resource")
    path.write_bytes(b"precious")
    with pytest.raises(FileExistsError, match="force=True"):
        save(model, path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))  # a disk that fills up
    try:
        with pytest.raises(OSError, match=f"Cannot write {path}: .*Nothing was changed") as caught:
            save(model, path, force=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"precious"]


def test_saving_over_a_link_to_a_private_file(model, path, tmp_path):
    target = tmp_path / "private"
    target.touch(0o600)
    path.symlink_to(target)
    save(model, path, force=True)
    assert (path.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert_equal(load(target).state_dict(), model.state_dict())


@pytest.mark.parametrize("failing", ["a.onnx", "model.safetensors"])
def test_if_either_of_the_commands_files_fails_neither_appears(fails, path, monkeypatch, failing):
    def write(file):
        file.write_bytes(b"half")
        if file.name == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return 0.0

    monkeypatch.setattr("pairnn._cli.convert._export", lambda model, recipe, file: write(file))
    monkeypatch.setattr(safetensors.torch, "save_file", lambda tensors, file, header: write(file))
    message = f"convert: Cannot write {path.with_name(failing)}: No space"
    fails(message, NAME, "--weights", "none", "--onnx", path.with_name("a.onnx"))
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (RECIPE | {"version": 4, "novelty": 1}, "version 4.*Upgrade"),
        (RECIPE | {"architecture": "this"}, "not a torchvision"),
        (RECIPE | {"weights": "DEFAULT"}, "must have the fields"),
        (RECIPE | {"num_classes": 2**31 - 1}, "wrong shape"),  # 8 TB, if it were built
        (RECIPE | {"num_classes": True}, "cannot have num_classes"),
        (RECIPE | {"in_channels": 0}, "cannot have in_channels"),
        (RECIPE | {"readout": ["real"]}, "cannot have readout"),
        (RECIPE | {"architecture": "vit_b_32", "image_size": 33}, "makes no model"),
        ([1], "not a JSON object"),
        (None, "describes no model"),
    ],
)
def test_a_bad_recipe(converted, path, recipe, message):
    metadata = recipe and {"pairnn": json.dumps(recipe)}
    safetensors.torch.save_file(converted.state_dict(), path, metadata)
    with pytest.raises(ConversionError, match=message):
        load(path)
    assert "this" not in sys.modules


def test_bad_tensors(converted, path):
    state = converted.state_dict() | {"features.0.bias": torch.zeros(64, 2, dtype=torch.int8)}
    safetensors.torch.save_file(state, path, {"pairnn": json.dumps(RECIPE)})
    with pytest.raises(ConversionError, match="int8"):
        load(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ConversionError, match="truncated"):
        load(path)


def test_a_file_without_batch_counters_or_version_marks(path):
    real = torchvision.models.mnasnet0_5(num_classes=2)
    safetensors.torch.save_file({k: x for k, x in real.state_dict().items() if x.ndim}, path)
    model, recipe = pretrained("mnasnet0_5", str(path))
    assert recipe == Recipe("mnasnet0_5", 2)
    assert_equal(model.state_dict(), real.state_dict())


@pytest.mark.parametrize("channels", [1, 6])
def test_a_grey_image_keeps_its_response_on_other_channels(real, channels):
    grey = torch.randn(1, 1, 32, 32)
    other = carry_over(real, Recipe(NAME, 3, channels).build()).eval()
    torch.testing.assert_close(
        other(grey.expand(1, channels, -1, -1)), real(grey.expand(1, 3, -1, -1))
    )


def test_the_command_with_torchvisions_own_weights(real, path, monkeypatch, capsys):
    def download(url, **options):
        assert url == torchvision.models.SqueezeNet1_1_Weights.DEFAULT.url
        assert options["weights_only"]
        return real.state_dict()

    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", download)
    assert main(["convert", NAME, "-o", str(path)]) == 0
    assert "in float64: " in capsys.readouterr().out
    x = torch.randn(2, 3, 40, 33)
    torch.testing.assert_close(load(path)(pairnn.from_real(x)), real(x))


def test_the_commands_options(real, path, tmp_path):
    torch.save(real.state_dict(), tmp_path / "real.pth")
    path.write_bytes(b"old")
    options = [
        "--imag",
        "noise",
        "--readout",
        "none",
        "--in-channels",
        "2",
        "--num-classes",
        "7",
        "--force",
    ]
    assert (
        main(["convert", NAME, "-o", str(path), "--weights", str(tmp_path / "real.pth"), *options])
        == 0
    )
    model = load(path)
    assert model(pairnn.randn(1, 2, 32, 32)).shape == (1, 7, 2)
    re, im = model.features[3].squeeze.weight.unbind(-1)
    assert_equal(re, real.features[3].squeeze.weight)
    assert 0.005 < im.norm() / re.norm() < 0.02


def test_the_list_has_every_model(capsys):
    assert main(["convert", "--list"]) == 0
    names = capsys.readouterr().out.split()
    assert len(names) == 86
    assert {"maxvit_t", "lraspp_mobilenet_v3_large"} <= set(names)


@pytest.fixture
def fails(path, capsys):
    def check(message, *arguments):
        assert main(["convert", *map(str, arguments), "-o", str(path)]) != 0
        error = capsys.readouterr().err
        assert message in error
        assert len(error.splitlines()) <= 4
        assert not path.exists()

    return check


def test_mistakes_get_a_short_message(real, fails, tmp_path):
    file = tmp_path / "weights.pth"
    fails("Did you mean resnet18?", "resnet_18")
    fails("Did you mean IMAGENET1K_V1?", NAME, "--weights", "imagenet1k_v1")
    fails("neither a file nor", NAME, "--weights", file)
    fails("give a model")
    fails("does not exist", NAME, "--onnx", tmp_path / "nowhere" / "a.onnx")
    torch.save(real.state_dict(), file)
    fails("does not hold the real weights of resnet18", "resnet18", "--weights", file)
    fails("Use --force", NAME, "--onnx", file)
    for whole in file.read_bytes(), safetensors.torch.save(real.state_dict()):
        for content in whole[: len(whole) // 2], whole[:20], b"", b"<html>Not found</html>":
            file.write_bytes(content)
            fails("truncated", NAME, "--weights", file)
    torch.save(real, file)
    fails("pickled object", NAME, "--weights", file)
    torch.save(pairnn.convert.complexify(real, torch.randn(1, 3, 64, 64)).state_dict(), file)
    fails("converted already", NAME, "--weights", file)
    torch.save([1, 2], file)
    fails("no state dict", NAME, "--weights", file)


def test_a_pickle_is_not_run(fails, tmp_path):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "evidence"), "w")

    torch.save({"state_dict": Opens()}, tmp_path / "a.ckpt")
    fails("pickled object", NAME, "--weights", tmp_path / "a.ckpt")
    assert not (tmp_path / "evidence").exists()


def raising(error):
    def download(*args, **kwargs):
        raise error

    return download


def test_failed_downloads(fails, monkeypatch):
    monkeypatch.setattr(
        torchvision.models._api, "load_state_dict_from_url", raising(URLError("offline"))
    )
    fails("Cannot download https://", NAME)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", raising(LocalEntryNotFoundError("offline"))
    )
    fails("Cannot download hf:a/b: offline", NAME, "--weights", "hf:a/b")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", raising(EntryNotFoundError("404")))
    fails("has none of", NAME, "--weights", "hf:a/b")


def test_a_missing_extra(fails, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    fails('pip install ".[convert]"', NAME)


@pytest.mark.slow
def test_the_commands_onnx_file_has_the_models_names_and_a_free_batch(tmp_path):
    import onnxruntime

    class Model(torch.nn.Module):
        def forward(self, ids, unused=None, x=None):
            return {"sum": x.sum((1, 2)) + ids[:, 0], "peak": x.amax(1)}

    example = {"x": torch.randn(1, 4), "ids": torch.ones(1, 3, dtype=torch.long)}
    assert _export(Model(), example, tmp_path / "a.onnx") < 1e-6
    feed = {"x": pairnn.randn(5, 4), "ids": torch.arange(15).view(5, 3)}
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    outputs = session.run(["sum", "peak"], {name: x.numpy() for name, x in feed.items()})
    torch.testing.assert_close(list(map(torch.from_numpy, outputs)), list(Model()(**feed).values()))


@pytest.mark.slow
def test_a_pretrained_resnet_still_knows_a_cat(path, tmp_path):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from skimage import data

    repository, onnx = "timm/resnet18.a1_in1k", tmp_path / "r18.onnx"
    assert (
        main(
            [
                "convert",
                "resnet18",
                "--weights",
                f"hf:{repository}",
                "-o",
                str(path),
                "--onnx",
                str(onnx),
            ]
        )
        == 0
    )
    real, weights = (
        torchvision.models.resnet18().eval(),
        torchvision.models.ResNet18_Weights.DEFAULT,
    )
    real.load_state_dict(
        safetensors.torch.load_file(hf_hub_download(repository, "model.safetensors"))
    )
    cat = weights.transforms()(torch.from_numpy(data.chelsea()).permute(2, 0, 1))[None]
    z, expected = pairnn.from_real(cat), real(cat).detach()
    torch.save(z, tmp_path / "io.pt")
    script = """
import sys, torch, pairnn
assert not {"torchvision", "safetensors", "huggingface_hub"} & set(sys.modules)
torch.save(pairnn.convert.load(sys.argv[1])(torch.load(sys.argv[2])).detach(), sys.argv[2])
assert "huggingface_hub" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, path, tmp_path / "io.pt"], check=True)
    session = onnxruntime.InferenceSession(onnx, providers=["CPUExecutionProvider"])
    exported = torch.from_numpy(session.run(None, {"input": z.numpy()})[0])
    for logits in torch.load(tmp_path / "io.pt"), exported:
        torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4)
        assert weights.meta["categories"][logits.argmax()] == "Egyptian cat"


def test_the_weights_file_is_never_replaced(real, tmp_path, capsys):
    source = tmp_path / "weights.pth"
    torch.save(real.state_dict(), source)
    before = source.read_bytes()
    arguments = ["squeezenet1_1", "--weights", str(source), "-o", str(source), "--force"]
    assert main(["convert", *arguments]) == 2
    assert "--weights" in capsys.readouterr().err
    assert source.read_bytes() == before
