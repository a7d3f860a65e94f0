"""`make gpu-report`, at toy sizes."""

import subprocess
import sys
from pathlib import Path

import pytest

from pairnn._kernels.gpu import launching

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks import gpu

pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("on_triton")]


def test_every_row_is_filled(device, tmp_path):
    todo, out = list(gpu.jobs(device, gpu.TOY)), tmp_path / "gpu.md"
    passed = gpu.run(device, todo, out)
    text = out.read_text(encoding="utf-8")
    assert passed, text
    assert all(f"| {job.name} | " in text for job in todo)
    assert "not reached" not in text
    for row in [line for line in text.splitlines() if line.startswith("| toy")]:
        assert all(float(ms) > 0 for ms in row.split("|")[2:6]), row


def test_a_wrong_kernel_shows_and_an_interruption_loses_nothing(device, tmp_path, monkeypatch):
    (job,) = [job for job in gpu.jobs(device, gpu.TOY) if job.name == "Cardioid, float32"]
    job.run()  # the trials pass
    real_start, out = launching.start, tmp_path / "gpu.md"

    def start(kernel, grid, x, *args, **options):
        real_start(kernel, grid, 1.01 * x, *args, **options)

    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(launching, "start", start)
    assert not gpu.run(device, [job], out)
    with pytest.raises(KeyboardInterrupt):
        gpu.run(device, [job, gpu.Job("Checks", "Later", interrupt)], out)
    text = out.read_text(encoding="utf-8")
    assert "float32 | FAILED: ArithmeticError: it is 1.0e-02 off complex128 |" in text
    assert "| Later | not reached |" in text


def test_the_page_gets_what_was_saved_when_time_runs_out(tmp_path, monkeypatch):
    page, out = tmp_path / "page.md", tmp_path / "build" / "gpu.md"
    page.write_text("<!-- measured -->\nstale\n<!-- /measured -->\n", encoding="utf-8")

    def worker(command, env, timeout):
        assert timeout < 9 * 60
        out.write_text("half\n", encoding="utf-8")
        raise subprocess.TimeoutExpired(command, timeout)

    monkeypatch.setattr(subprocess, "run", worker)
    monkeypatch.setattr(sys, "argv", ["gpu", "--device=cpu", f"--out={out}", f"--update={page}"])
    assert gpu.main() == 1
    assert page.read_text(encoding="utf-8") == "<!-- measured -->\nhalf\n<!-- /measured -->\n"
