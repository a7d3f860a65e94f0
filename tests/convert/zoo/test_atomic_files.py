"""The one way in which pairnn writes a file."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pairnn.convert._files.atomic import atomically, check_destination

pytestmark = pytest.mark.skipif(os.name != "posix", reason="modes, links and signals")


def write(path, force=True, beside=None):
    with atomically(path, force) as draft:
        draft.write_text("new")
        draft.chmod(0o600)  # as safetensors leaves it
        if beside:
            draft.with_name(beside).write_text("data")


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("kept", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode_and_lends_it_to_its_data(tmp_path, kept):
    (tmp_path / "a").touch()
    (tmp_path / "a").chmod(kept)
    write(tmp_path / "a", beside="a.data")
    assert contents(tmp_path) == {"a": "new", "a.data": "data"}
    assert mode(tmp_path / "a") == mode(tmp_path / "a.data") == kept


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    write(tmp_path / "a")
    assert mode(tmp_path / "a") == mode(tmp_path / "usual")


@pytest.mark.parametrize("exists", [True, False])
def test_a_relative_link_is_followed(tmp_path, exists):
    (tmp_path / "store").mkdir()
    if exists:
        (tmp_path / "store" / "a").touch()
    (tmp_path / "link").symlink_to("store/a")
    write(tmp_path / "link", force=exists)
    assert (tmp_path / "link").is_symlink()
    assert contents(tmp_path / "store") == {"a": "new"}


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to(path)])
def test_only_a_file_is_replaced(tmp_path, make):
    make(tmp_path / "a")
    with pytest.raises(OSError, match="Give the name of a file"):
        check_destination(tmp_path / "a", force=True)


def test_a_file_beside_it_is_not_replaced_without_force(tmp_path):
    (tmp_path / "a.data").write_text("precious")
    with pytest.raises(FileExistsError, match=r"a\.data exists"):
        write(tmp_path / "a", force=False, beside="a.data")
    assert contents(tmp_path) == {"a.data": "precious"}


def test_other_threads_can_write(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write, tmp_path / "a").result()
    assert contents(tmp_path) == {"a": "new"}


def test_a_programs_own_handler_is_left_to_decide(tmp_path):
    received = []
    before = signal.signal(signal.SIGTERM, lambda *args: received.append(True))
    try:
        with atomically(tmp_path / "a", False) as draft:
            signal.raise_signal(signal.SIGTERM)
            draft.write_text("new")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (received, contents(tmp_path)) == ([True], {"a": "new"})


def test_sigterm_leaves_nothing_behind(tmp_path):
    script = """
import pathlib, signal, sys
from pairnn.convert._files.atomic import atomically
folder = pathlib.Path(sys.argv[1])
with atomically(folder / "a", True) as draft:
    draft.write_text("precious")
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
with atomically(folder / "a", True) as first, atomically(folder / "b", True) as second:
    first.write_text("half")
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGTERM
    assert contents(tmp_path) == {"a": "precious"}
