"""The compiled kernels' machinery: building, loading, threads, and the way into torch."""

import re
import shutil
import subprocess
import sys
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

import pairnn.nn as pnn
from pairnn._kernels import build, library

compiled = pytest.mark.skipif(not library.variants, reason=f"no kernels: {library.missing}")


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def work():
    """A layer and inputs that are large enough for two threads."""
    return pnn.Conv2d(8, 8, 3).requires_grad_(False), torch.randn(4, 2, 8, 40, 40, 2)


@pytest.mark.skipif(not (build.WINDOWS or shutil.which("c++")), reason="no compiler")
def test_the_kernels_are_built_where_there_is_a_compiler():
    """Otherwise their tests would all be skipped. Run `make kernels`."""
    assert library.missing is None


def test_an_install_without_kernels_says_why(tmp_path):
    loaded, reason = library._load(tmp_path)
    assert not loaded
    assert "not built" in reason


def test_the_first_large_convolution_says_that_the_kernels_are_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "missing", library._load(tmp_path)[1])
    library.mention_absence.cache_clear()
    layer, large = pnn.Conv1d(16, 16, 1), torch.ones(1, 16, 4096, 2)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        layer(large[:, :, :8])
        assert said == []
        layer(large), layer(large)
    assert len(said) == 1
    assert re.search("three times slower.*nstall pairnn again", str(said[0].message))


def test_a_compiler_is_found_under_any_usual_name(tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr(build, "WINDOWS", False)
    monkeypatch.setattr(shutil, "which", {"clang++": "/bin/clang++"}.get)
    assert build.compiler() == ["/bin/clang++"]
    monkeypatch.setattr(shutil, "which", {}.get)
    with pytest.raises(FileNotFoundError, match="Install g"):
        build.compiler()


def test_a_windows_path_keeps_its_backslashes_and_spaces(monkeypatch):
    path = r"C:\Program Files\LLVM\bin\clang++.exe"
    monkeypatch.setattr(build, "WINDOWS", True)
    monkeypatch.setattr(shutil, "which", {path: path}.get)
    monkeypatch.setenv("CXX", path)
    assert build.compiler() == [path]
    monkeypatch.setenv("CXX", rf'"{path}" -IC:\include')
    assert build.compiler() == [path, r"-IC:\include"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        (f"portable-0123456789ab{build.SUFFIX}", "other sources"),
        (build.library_name("portable"), "not load"),
    ],
)
def test_a_stale_or_broken_library_is_not_used(name, reason, tmp_path):
    (tmp_path / name).write_bytes(b"not a library")
    with pytest.warns(UserWarning, match=reason):
        assert not library._load(tmp_path)[0]


def test_a_change_to_any_source_renames_the_library(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "SOURCES", shutil.copytree(build.SOURCES, tmp_path / "csrc"))
    names = {build.library_name("avx2")}
    for file in ("vector.h", "new.cpp"):
        (build.SOURCES / file).write_text("// changed")
        names.add(build.library_name("avx2"))
    assert len(names) == 3


@compiled
def test_arguments_are_checked_against_the_signature():
    x, total = torch.ones(3, 4), torch.empty(4)
    library.call("conv_bias_gradient", x, 3, 4, total)
    assert total.tolist() == [3] * 4
    with pytest.raises(TypeError, match=r"argument 0 must be torch\.float32"):
        library.call("conv_bias_gradient", x.double(), 3, 4, total)
    with pytest.raises(ValueError, match="longer"):
        library.call("conv_bias_gradient", x, 3, 4)


@compiled
def test_an_operator_refuses_shapes_that_do_not_fit():
    x, weight = torch.ones(1, 2, 5, 2), torch.ones(3, 2, 3, 2)
    options = [1], [0], [1], False, [0], 1
    with pytest.raises(RuntimeError, match="give no output"):
        torch.ops.pairnn.conv(x[:, :1], weight, None, *options)
    with pytest.raises(ValueError, match="`bias` must have shape"):
        torch.ops.pairnn.conv(x, weight, torch.ones(2, 2), *options)
    with pytest.raises(ValueError, match="`grad` must have shape"):
        torch.ops.pairnn.conv_backward(x, x, weight, [True] * 3, *options)


@compiled
def test_a_dispatch_mode_sees_one_operator(work):
    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    layer, x, seen = work[0], work[1][0], []
    with Record():
        output = layer(x)
    assert seen == [torch.ops.pairnn.conv.default]
    assert torch.equal(output, layer(x))


@pytest.mark.usefixtures("two_threads")
def test_several_python_threads(work):
    layer, inputs = work
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(layer, [*inputs] * 4))
    assert all(map(torch.equal, outputs, [layer(x) for x in inputs] * 4))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
@pytest.mark.usefixtures("two_threads")
def test_a_forked_worker_after_the_pool_has_started(work):
    layer, inputs = work
    expected = torch.stack([layer(x) for x in inputs])
    loader = DataLoader(
        inputs, None, collate_fn=layer, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    torch.testing.assert_close(torch.stack(list(loader)), expected)


@compiled
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("kept", [("omp_get_max_threads", "GOMP_parallel"), ()])
def test_a_torch_that_has_no_c_function_for_its_threads(kept, work, tmp_path, monkeypatch):
    layer, x = work[0], work[1][0]
    expected, name = layer(x), library.current_variant()
    names = [n if n.startswith("aoti") or n in kept else "absent" for n in library._BORROWED]
    monkeypatch.setattr(library, "_BORROWED", names)
    copy = shutil.copy(build.HERE / build.library_name(name), tmp_path)
    monkeypatch.setitem(library._libraries, "copy", library._open(copy))
    monkeypatch.setattr(library, "_chosen", ["copy"])
    library._function.cache_clear()
    torch.testing.assert_close(layer(x), expected)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["c++", "no-such-compiler"])
def test_a_wheel_from_the_source_distribution(compiler, tmp_path, monkeypatch):
    root, source = Path(__file__).parents[2], tmp_path / "source"
    shutil.copytree(root / "pairnn", source / "pairnn", ignore=shutil.ignore_patterns("*.so"))
    for name in ("setup.py", "setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, source)
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("CXXFLAGS", "-O0")  # the packaging is under test, and this is quicker
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(command, check=True, capture_output=True, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*-py3-none-*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    code = (
        "import torch, pairnn; from pairnn._kernels import library;"
        "pairnn.nn.Conv1d(1, 1, 1)(torch.ones(1, 1, 2));"
        "print(library.__file__, library.missing is None)"
    )
    run = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert run.startswith(str(tmp_path / "site"))
    assert run.split()[-1] == str(shutil.which(compiler) is not None)
