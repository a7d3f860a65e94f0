"""Run every operation on your device, and report what works, what is wrong and what raises."""

from __future__ import annotations

import argparse
import json
import platform
import re
import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from .. import __version__, testing
from .._core.paths import real_only
from .._kernels import library
from .._kernels.gpu import trial
from ..convert._files.atomic import atomically
from ..testing import _support


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="such as cuda:0 or mps (default: cpu)")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument(
        "--large", action="store_true", help="add a 5999 x 5999 FFT (about 3 GB of memory)"
    )
    parser.add_argument(
        "--real-only",
        action="store_true",
        help="run inside pairnn.real_only(), which needs no complex kernel",
    )
    parser.add_argument(
        "--update",
        metavar="PAGE",
        type=Path,
        help="also write the counts and the exceptions into this Markdown file, under this device",
    )


def _refuse(message: str) -> int:
    print(f"pairnn doctor: {message}", file=sys.stderr)
    return 2


def _why_absent(name: str) -> str | None:
    """Why tensors cannot go to this device and back, if they cannot."""
    try:
        device = torch.device(name)
    except RuntimeError:
        return f"{name!r} is not the name of a device. Try cpu, cuda, cuda:1 or mps."
    try:
        torch.ones(1, device=device).cpu()
    except Exception as error:  # torch raises one of four types, depending on the back end
        reason = re.split(r"\. |\n", str(error).strip())[0].rstrip(".")
        return f"device {name!r} is not available ({reason})."
    return None


def _hardware(device: torch.device) -> str:
    describe = getattr(getattr(torch, device.type, None), "get_device_name", None)
    return describe(device) if describe else f"{platform.system()} {platform.machine()}"


def _why_no_triton(device: torch.device) -> str | None:
    if not trial.INSTALLED:
        return "Triton is not installed. It comes with torch's CUDA builds for Linux."
    if device.type != "cuda":
        return "its kernels are for CUDA devices. Add --device cuda if you have one."
    failed = [
        f"{family} in {label}"
        for family in trial.FAMILIES
        for label, dtype in _support.DTYPES.items()
        if dtype in trial.TOLERANCES
        and not trial.use_triton(family, torch.ones(1, device=device, dtype=dtype))
    ]
    if failed:
        return f"these kernels failed their check, so stock operations run: {', '.join(failed)}."
    return None


def _back_ends(device: torch.device) -> dict[str, str | None]:
    """For each back end, why it is missing on this device, or None if it is present."""
    no_cpp = library.missing and f"the compiled kernels are off, since {library.missing}"
    return {
        "triton": _why_no_triton(device),
        "cpu": no_cpp if device.type == "cpu" else "its kernels are for the CPU.",
        "composed": None,
        "formula": None,
    }


def _why_unusable(page: Path) -> str | None:
    if not page.is_file():
        return f"--update needs an existing file, but there is none at {page}."
    try:
        page.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        return f"--update cannot read {page} as UTF-8 text ({error})."
    return None


def _exceptions(findings: list[_support.Finding]) -> str:
    """The rows of the table that say anything but "works"."""
    names = {finding.operation for finding in findings if finding.status != "works"}
    if not names:
        return "Every operation works in every dtype."
    table = _support.as_table([finding for finding in findings if finding.operation in names])
    return f"Every operation works in every dtype, except as shown here.\n\n{table}"


def _replace_section(page: Path, heading: str, body: str) -> None:
    """Rewrite one `##` section, or add it at the end. Other devices' sections stay."""
    sections = re.split(r"(?m)^(?=## )", page.read_text(encoding="utf-8-sig"))
    headings = [" ".join(section.partition("\n")[0].split()) for section in sections]
    index = headings.index(heading) if heading in headings else len(sections)
    sections[index : index + 1] = [f"{heading}\n\n{body}"]
    text = "\n\n".join(s.rstrip() for s in sections if s) + "\n"
    newline = "\r\n" if b"\r\n" in page.read_bytes() else "\n"
    with atomically(page, force=True) as draft:
        draft.write_text(text, encoding="utf-8", newline=newline)


def run(args: argparse.Namespace) -> int:
    """The exit status is 1 if an operation is wrong or raises, and 2 for any other failure."""
    if reason := _why_absent(args.device):
        return _refuse(reason)
    if args.update and (reason := _why_unusable(args.update)):
        return _refuse(reason)

    device = torch.device(args.device)
    # Plain functions first, then each namespace.
    records = sorted(testing.table().values(), key=lambda r: r.name.rpartition(".")[::2])
    jobs = [partial(_support.examine, record, device) for record in records]
    if args.large:
        jobs.append(partial(_support.examine_large, device))
    back_ends = _back_ends(device)  # first, so that a kernel's failure is shown with its cause
    with real_only() if args.real_only else nullcontext():
        findings = [f for job in tqdm(jobs, str(device), leave=False, unit="op") for f in job()]

    tally = Counter(finding.status for finding in findings)
    counts = {status: tally[status] for status in _support.STATUSES}
    route = " under real_only" if args.real_only else ""
    summary = (
        f"pairnn {__version__}, torch {torch.__version__}, {device} ({_hardware(device)}){route}: "
        + ", ".join(f"{count} {status}" for status, count in counts.items())
    )
    if args.json:
        report = {
            "pairnn": __version__,
            "torch": torch.__version__,
            "device": str(device),
            "hardware": _hardware(device),
            "real_only": args.real_only,
            "backends": {
                name: {"present": why is None, "reason": why} for name, why in back_ends.items()
            },
            "counts": counts,
            "results": [asdict(finding) for finding in findings],
        }
        print(json.dumps(report, indent=2))
    else:
        faults = [f"{f.status}: {f.operation}, {f.dtype}: {f.detail}" for f in findings if f.detail]
        ways = [
            f"back end {name}: " + (f"missing: {why}" if why else "present")
            for name, why in back_ends.items()
        ]
        print(_support.as_table(findings), "", *ways, "", *faults, summary, sep="\n")
    failed = tally["error"] + tally["wrong"] > 0
    if failed and not args.real_only:
        print(
            "If the device's complex kernels are at fault, `with pairnn.real_only():` avoids them. "
            "Add --real-only to try that route.",
            file=sys.stderr,
        )
    if args.update:
        heading = f"## Results on {device.type}{route}"
        try:
            _replace_section(args.update, heading, f"{summary}.\n\n{_exceptions(findings)}")
        except OSError as error:
            return _refuse(str(error))
    return int(failed)
