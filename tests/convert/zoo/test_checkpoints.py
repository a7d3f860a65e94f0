"""Finding a torchvision model's weights in checkpoints as training scripts leave them."""

import argparse
import collections
import enum
import functools
import json
import os
import pickle
import tarfile

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from torch.optim.swa_utils import AveragedModel

from pairnn._cli import main
from pairnn.convert import ConversionError, load
from pairnn.convert._sources.checkpoints import pretrained
from pairnn.convert._sources.state_files import flattened, read_file
from pairnn.convert._sources.torchvision import usual_shapes

NAME = "squeezenet1_1"  # the cheapest
ONE = torch.ones(1)


@pytest.fixture(scope="module")
def real():
    return torchvision.models.get_model(NAME, num_classes=3).half().float()


@pytest.fixture
def state(real):
    return dict(real.state_dict())


@pytest.fixture
def read(tmp_path):
    def read(content, name=NAME, write=torch.save, **options):
        write(content, tmp_path / "weights")
        said = []
        model, _ = pretrained(name, str(tmp_path / "weights"), say=said.append, **options)
        return dict(model.state_dict()), " ".join(said)

    return read


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def doubled(state):
    return {key: 2 * value for key, value in state.items()}


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("wrap", "words"),
    [
        (lambda s: s, ""),
        (lambda s: {key: x.half() for key, x in s.items()}, ""),
        (lambda s: {key: x.double() for key, x in s.items()}, ""),
        (lambda s: s | {"criterion.weight": ONE}, "Ignored criterion.weight."),
        (lambda s: under("backbone.", s), "Took the weights under 'backbone.'."),
        (lambda s: {"model": under("module.", s), "epoch": 3}, "under 'model.module.'."),
        (lambda s: {"state_dict": under("model._orig_mod.module.", s)}, "model.module.'."),
        (lambda s: {"model": {"state_dict": under("_orig_mod.model.", s)}}, "dict.model.'."),
        (lambda s: [s, {"state": {0: {"step": ONE}}}], "under '0.'. Ignored 1.*."),
        (lambda s: {"net": s, "best": s}, "under 'net.'."),
        (
            lambda s: {
                "state_dict": under("net.", s) | {"criterion.weight": ONE.long()},
                "optimizer_states": [{"state": {0: {"exp_avg": ONE}, 1: {"exp_avg": ONE}}}],
            },
            "under 'state_dict.net.'. Ignored state_dict.criterion.weight, optimizer_states.*.",
        ),
    ],
)
def test_the_weights_are_found_and_the_rest_is_named(read, state, wrap, words):
    found, said = read(wrap(state))
    assert_equal(found, state)
    assert said.endswith(words)
    assert bool(said) == bool(words)


def test_a_weight_averaged_model_in_safetensors(read, real, state):
    found, said = read(AveragedModel(real).state_dict(), write=safetensors.torch.save_file)
    assert_equal(found, state)
    assert said == "Took the weights under 'module.'. Ignored n_averaged."


@pytest.mark.parametrize("first", ["net.", ""])
def test_two_candidates_are_both_named_and_a_prefix_chooses(read, state, first):
    content = under(first, state) | under("ema.", doubled(state))
    with pytest.raises(ConversionError, match=rf"'{first}' and 'ema\.'.*--prefix"):
        read(content)
    assert_equal(read(content, prefix="ema")[0], doubled(state))
    assert_equal(read(content, prefix=first)[0], state)
    with pytest.raises(ConversionError, match=r"no key that starts with 'swa\.'.*'ema\.'"):
        read(content, prefix="swa")


def test_the_usual_entry_is_taken_and_its_rival_named(read, state):
    found, said = read({"model_ema": doubled(state), "model": state})
    assert_equal(found, state)
    assert "'model_ema.' and 'model.'" in said


def test_a_deeper_network_does_not_pass_for_a_shallow_one(read):
    def blank(name):
        return {key: torch.zeros(()).expand(shape) for key, shape in usual_shapes(name).items()}

    with pytest.raises(ConversionError, match=r"unexpected: layer1\.2"):
        read(under("net.", blank("resnet34")), "resnet18")
    _, said = read({"teacher": blank("resnet34"), "student": blank("resnet18")}, "resnet18")
    assert said == "Took the weights under 'student.'. Ignored teacher.*."


@pytest.mark.parametrize(
    "change",
    [
        *(torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.bool),
        *(torch.complex64, "meta"),
    ],
    ids=str,
)
def test_a_weight_that_is_not_plain_floating_point_is_refused(read, state, change):
    with pytest.raises(ConversionError, match=r"features\.0\.weight is "):
        read(state | {"features.0.weight": state["features.0.weight"].to(change)})


def test_a_sparse_weight_is_refused(read, state):
    with pytest.raises(ConversionError, match="not a dense tensor"):
        read(state | {"features.0.bias": state["features.0.bias"].to_sparse()})


@pytest.mark.parametrize("key", ["model", "state_dict", "anything"])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [{"inner": x}]])
def test_a_dict_that_contains_itself_is_refused(read, key, wrap):
    content = {"w": ONE}
    content[key] = wrap(content)
    with pytest.raises(ConversionError, match=f"contains itself, at {key}"):
        read(content)


def test_shared_and_deep_dicts_end():
    content = {"w": ONE}
    for _ in range(40):
        content = {"a": content, "b": content}
    assert len(flattened(content, "shared")) == 1
    for _ in range(2000):
        content = [content]
    with pytest.raises(ConversionError, match="too deeply"):
        flattened(content, "deep")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_saved_on_a_gpu(read, state, monkeypatch, zipped):
    def write(content, path):
        with monkeypatch.context() as patch:
            patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
            torch.save(content, path, _use_new_zipfile_serialization=zipped)
        assert b"cuda:7" in path.read_bytes()

    assert_equal(read(state, write=write)[0], state)


def test_keys_of_older_torchvision_releases():
    old = ["features.denseblock1.denselayer2.norm.1.bias", "encoder.layer_0.mlp.linear_2.weight"]
    new = ["features.denseblock1.denselayer2.norm1.bias", "encoder.layer_0.mlp.3.weight"]
    assert list(flattened(dict.fromkeys(old, ONE), "old")) == new


@pytest.mark.parametrize(
    ("weights", "revision"),
    [("hf:a/b", None), ("hf-hub:a/b", None), ("hf_hub:a/b", None), ("hf-hub:a/b@v2", "v2")],
)
def test_spellings_of_the_hub(state, tmp_path, monkeypatch, weights, revision):
    def download(repository, name, **options):
        assert (repository, options) == ("a/b", {"revision": revision})
        safetensors.torch.save_file(state, tmp_path / name)
        return tmp_path / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert_equal(dict(pretrained(NAME, weights)[0].state_dict()), state)


def test_the_command_takes_a_prefix_and_says_what_it_ignored(state, tmp_path, capsys):
    torch.save({"online": doubled(state), "ema": state}, tmp_path / "a.pt")
    command = ["convert", NAME, "--weights", str(tmp_path / "a.pt"), "-o", str(tmp_path / "out")]
    assert main(command) == 1
    assert main([*command, "--prefix", "ema."]) == 0
    assert "Ignored online.*." in capsys.readouterr().out
    assert_equal(load(tmp_path / "out").features[0].weight[..., 0], state["features.0.weight"])


class Settings(dict):
    """As Lightning and EasyDict keep hyperparameters."""


class Stage(enum.Enum):
    FIT = 1


class Writes:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_whatever_a_training_script_adds_is_passed_over_and_never_run(
    read, state, tmp_path, zipped, protocol
):
    content = {
        "args": argparse.Namespace(model="tiny", folder=tmp_path, stage=Stage.FIT),
        "scores": {np.int64(1): np.mean([0.5, 0.7]), Stage.FIT: np.arange(3.0)},
        "generator": np.random.default_rng(0),
        "history": collections.defaultdict(list, loss=collections.deque([1.0, 2.0])),
        "others": [{1, 2}, range(3), b"\xff", functools.partial(max, 1), torch.device("cpu")],
        "calls": [
            Writes(open, str(tmp_path / "evidence"), "w"),
            Writes(os.mkdir, str(tmp_path / "evidence")),
        ],
        "model": Settings(state),
    }
    options = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    assert_equal(read(content, write=functools.partial(torch.save, **options))[0], state)
    assert not (tmp_path / "evidence").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_come_back_as_they_were_written(tmp_path, zipped):
    whole, marked = torch.randn(4, 6), torch.randn(2)
    marked.note = "an attribute"
    dtypes = torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int16
    dtypes += torch.int8, torch.uint8, torch.bool, torch.complex64, torch.complex128
    content = {str(dtype): (9 * whole.abs()).to(dtype) for dtype in dtypes}
    content |= {"float8": whole.to(torch.float8_e4m3fn)} if zipped else {}
    content |= {"whole": whole, "view": whole.T[1::2, 2:], "none": torch.ones(0, 2)}
    content |= {"scalar": whole[1, 1], "parameter": torch.nn.Parameter(whole), "marked": marked}
    file = tmp_path / "weights"
    torch.save(content, file, _use_new_zipfile_serialization=zipped)
    assert_equal(read_file(file), content)
    written = file.read_bytes()
    for length in range(0, len(written), 97):
        file.write_bytes(written[:length])
        with pytest.raises(ConversionError, match="truncated"):
            read_file(file)


def test_a_damaged_weight_is_noticed(tmp_path):
    torch.save({"w": torch.full((9,), 3.0)}, file := tmp_path / "weights")
    file.write_bytes(file.read_bytes().replace(np.float32([3] * 9).tobytes(), bytes(36)))
    with pytest.raises(ConversionError, match="truncated"):
        read_file(file)


def test_the_oldest_format_is_named_with_the_cure(tmp_path):
    with tarfile.open(tmp_path / "old.pth", "w") as archive:
        archive.addfile(tarfile.TarInfo("storages"))
    with pytest.raises(ConversionError, match=r"tar archive.*write it again"):
        read_file(tmp_path / "old.pth")


def test_published_weights_from_before_the_zip_format(state, tmp_path, monkeypatch):
    def fetch_and_refuse(url, **options):
        (tmp_path / "checkpoints").mkdir()
        file = tmp_path / "checkpoints" / url.rpartition("/")[2]
        torch.save(state, file, _use_new_zipfile_serialization=False)
        raise pickle.UnpicklingError

    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", fetch_and_refuse)
    assert_equal(dict(pretrained(NAME, "DEFAULT")[0].state_dict()), state)


def lay_out(state, folder, name, shards):
    write = torch.save if name.endswith(".bin") else safetensors.torch.save_file
    folder.mkdir(parents=True)
    places = {key: f"{i % shards}-{name}" if shards > 1 else name for i, key in enumerate(state)}
    for file in set(places.values()):
        write({key: x for key, x in state.items() if places[key] == file}, folder / file)
    if shards > 1:
        (folder / f"{name}.index.json").write_text(json.dumps({"weight_map": places}))


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_cached_repository_is_read_offline(state, tmp_path, monkeypatch, name, shards):
    repository, commit = tmp_path / "models--a--b", "0" * 40
    lay_out(state, folder := repository / "snapshots" / commit, name, shards)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for weights in "hf:a/b", str(folder):
        assert_equal(dict(pretrained(NAME, weights)[0].state_dict()), state)


def test_shards_are_neither_replaced_nor_sought_elsewhere(state, tmp_path, capsys):
    lay_out(state, folder := tmp_path / "real", "model.safetensors", 2)
    index, shard = folder / "model.safetensors.index.json", folder / "1-model.safetensors"
    assert main(["convert", NAME, "--weights", str(folder), "-o", str(shard), "--force"]) == 2
    assert "would replace" in capsys.readouterr().err
    assert_equal(dict(pretrained(NAME, str(index))[0].state_dict()), state)
    index.write_text(json.dumps({"weight_map": {"w": "../other"}}))
    with pytest.raises(ConversionError, match="outside its own folder"):
        pretrained(NAME, str(index))
