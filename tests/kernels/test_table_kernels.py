"""The table of operations on every back end and instruction set, and that it reaches them all."""

import ast
import re
import sys
from pathlib import Path

import pytest
import torch
from ways import WAYS, forced

from pairnn import _kernels
from pairnn._kernels import library
from pairnn.nn import BatchNorm2d, Conv2d
from pairnn.nn.utils import fuse_conv_bn
from pairnn.testing import applicable_checks, check, table
from pairnn.testing._case import Case

FOLDER = Path(_kernels.__file__).parent
RECORDS = [r for r in table().values() if r.is_module or r.name in ("abs", "sgn")]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_record(record, way):
    wanted = {"gradients", "finite_at_zero", "strides"} - record.gaps.keys()
    with forced(way):
        check(
            record, "values", *wanted.intersection(applicable_checks(record)), dtype=torch.float32
        )


def run_both_passes():
    for record in RECORDS:
        for sample in record.samples:
            outputs = Case(record, sample, torch.device("cpu"), torch.float32)()
            if learning := [y.sum() for y in outputs if y.requires_grad]:
                sum(learning).backward()


@pytest.mark.skipif(not library.variants, reason="the kernels are not built")
def test_the_table_reaches_every_compiled_kernel():
    sources = "".join(path.read_text(encoding="utf-8") for path in FOLDER.rglob("*.cpp"))
    with library.watch() as names:
        run_both_passes()
        with torch.no_grad():  # a fused layer has no record
            fused = fuse_conv_bn(Conv2d(8, 8, 3).eval(), BatchNorm2d(8).eval())
            fused(fused(torch.randn(2, 8, 32, 32, 2)))
    assert set(names) == set(re.findall(r"^EXPORT\((\w+)\)", sources, re.MULTILINE))


def test_the_table_reaches_both_passes_of_every_composed_path():
    defined = {
        (path, node.name)
        for path in FOLDER.rglob("*composed.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.FunctionDef) and node.name.endswith(("forward", "backward"))
    }
    called = set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        with forced("composed"):
            run_both_passes()
    finally:
        sys.setprofile(None)
    assert defined
    assert defined - {(Path(code.co_filename), code.co_name) for code in called} == set()
