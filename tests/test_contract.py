"""The package as a whole: its public names, their records, and the direction of its imports."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pairnn
from pairnn._core.signatures import is_declared
from pairnn._intercept import Interceptor
from pairnn.testing import table
from pairnn.testing._case import Case

OPERATIONS = ["", "fft", "linalg", "nn", "nn.functional", "transforms"]
TOOLS = ["models", "convert", "streaming", "deploy", "testing", "data", "plot", "typing"]
NAMESPACES = [*OPERATIONS, "nn.init", "nn.utils", *TOOLS]
RELEASED = Path(__file__).with_name("data") / "api.txt"
"""The signatures of the releases. A release adds its new lines, and no line is ever taken out."""
ROOT = Path(pairnn.__file__).parent


def public(namespaces):
    for namespace in namespaces:
        module = importlib.import_module(f"pairnn.{namespace}".rstrip("."))
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield f"{namespace}.{name}".lstrip("."), value


def spelled(function):
    """A signature without annotations, and without the addresses of default functions."""
    parameters = [
        p.replace(
            annotation=p.empty,
            default=getattr(p.default, "__name__", p.default)
            if inspect.isfunction(p.default)
            else p.default,
        )
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(parameters))


def api():
    for name, value in public(NAMESPACES):
        if not inspect.isclass(value):
            yield name + (spelled(value) if callable(value) else "")
            continue
        yield name + (spelled(value.__init__) if inspect.isfunction(value.__init__) else "")
        for key, method in inspect.getmembers(value, inspect.isroutine):
            if (
                key[0] != "_"
                and key != "extra_repr"
                and str(getattr(method, "__module__", "")).startswith("pairnn")
            ):
                yield f"{name}.{key}{spelled(method)}"


def parameters(line):
    """The name in a line of `api`, and each parameter's name, kind and default."""
    name, _, rest = line.partition("(")
    quoted = re.sub(r"<[^<>]*>", lambda match: repr(match[0]), rest or ")")
    given = ast.parse(f"def f({quoted}: pass").body[0].args
    first = [(x.arg, "position") for x in given.posonlyargs] + [(x.arg, "any") for x in given.args]
    defaults = [None] * (len(first) - len(given.defaults)) + given.defaults + given.kw_defaults
    listed = zip(first + [(x.arg, "name") for x in given.kwonlyargs], defaults, strict=True)
    stars = [(star, star, "()") for star, x in (("*", given.vararg), ("**", given.kwarg)) if x]
    return name, [(*x, default and ast.unparse(default)) for x, default in listed] + stars


def breaks(released, today):
    """The released lines for which some call would now fail, or mean something else."""

    def keeps(old, new):
        kinds = {name: (kind, default) for name, kind, default in new}
        by_position = [[x[0] for x in each if x[1] in ("position", "any")] for each in (old, new)]
        return (
            by_position[1][: len(by_position[0])] == by_position[0]
            and all(name in kinds and kinds[name][0] in (kind, "any") for name, kind, _ in old)
            and all(default in (None, kinds[name][1]) for name, _, default in old)
            and all(default or (name, kind, None) in old for name, kind, default in new)
        )

    now = dict(map(parameters, today))
    return [
        line
        for line, (name, old) in zip(released, map(parameters, released), strict=True)
        if name not in now or not keeps(old, now[name])
    ]


def test_the_public_api_holds_the_released_one():
    """A deliberate break is excused by its upgrade step, which quotes the old signature."""
    changelog = " ".join((ROOT.parent / "CHANGELOG.md").read_text(encoding="utf-8").split())
    broken = breaks(RELEASED.read_text(encoding="utf-8").splitlines(), api())
    assert [line for line in broken if f"`{line}`" not in changelog] == []


@pytest.mark.parametrize(
    ("today", "is_kept"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a=0, b=1, d=3, c=2, *, e=None)", True),
        ("g(a, b=1, *, c=2)", False),
        ("f(x, b=1, *, c=2)", False),
        ("f(a, b=1)", False),
        ("f(a, b=0, *, c=2)", False),
        ("f(a, b, *, c=2)", False),
        ("f(a, d=3, b=1, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, /, b=1, *, c=2)", False),
        ("f(a, b=1, *, c=2, d)", False),
    ],
)
def test_only_new_names_and_optional_arguments_keep_a_release(today, is_kept):
    assert (breaks(["f(a, b=1, *, c=2)"], [today, "new()"]) == []) == is_kept


def test_every_public_operation_has_a_record_with_a_reference():
    records = table()
    covered = {name for record in records.values() for name in (record.name, *record.covers)}
    assert {name for name, _ in public(OPERATIONS)} - {"real_only", "backend", "Complex"} == covered
    assert [name for name, record in records.items() if record.reference is None] == []


@pytest.mark.parametrize("record", [r for r in table().values() if r.covers], ids=lambda r: r.name)
def test_a_record_runs_what_it_covers(record):
    called = set()

    class Observer(Interceptor):
        enters_layers = True

        def intercept(self, function, args, kwargs):
            if not is_declared(function):
                return function(*args, **kwargs)
            called.add(function.__name__)
            with self:
                return function.__wrapped__(*args, **kwargs)

    with Observer():
        for sample in record.samples:
            Case(record, sample, torch.device("cpu"), torch.float32)()
    assert {name.rpartition(".")[2] for name in record.covers} <= called


def test_every_public_name_has_its_own_docstring():
    assert [
        name for name, value in public(NAMESPACES) if callable(value) and not value.__doc__
    ] == []


TIERS = [
    ["_core"],
    ["_intercept", "_kernels"],
    ["_tensor"],
    ["fft", "linalg"],
    ["nn.functional", "nn.init"],
    ["nn"],
    ["_view"],
    [*TOOLS, "transforms"],
    ["_cli", "__main__"],
]


def tier(module):
    """Its place in TIERS. The top-level namespace is for those who build on the layers."""
    name = module.removeprefix("pairnn").lstrip(".")
    found = [i for i, names in enumerate(TIERS) for n in names if f"{name}.".startswith(f"{n}.")]
    return found[0] if found else len(TIERS) - 2


def upward_imports(here, source):
    """What the module `here` imports from a higher tier, inside its functions and classes too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            base = importlib.util.resolve_name(relative, here.rpartition(".")[0])
            names += [f"{base}.{alias.name}" for alias in node.names]
    return [name for name in names if name.startswith("pairnn") and tier(name) > tier(here)]


def test_imports_go_one_way():
    upward = []
    for path in ROOT.rglob("*.py"):
        here = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
        upward += [(here, name) for name in upward_imports(here, path.read_text(encoding="utf-8"))]
    # `audit` stands above the layers, though users find it in `nn.utils`. It lists public names.
    assert set(upward) <= {("pairnn.nn.utils._findings", "pairnn")}


@pytest.mark.parametrize(
    "source",
    [
        "from ..nn import Linear",
        "def f():\n from .. import nn",
        "class A:\n def f(self):\n  import pairnn.fft",
        "try:\n import pairnn\nfinally:\n pass",
    ],
)
def test_an_upward_import_is_seen_wherever_it_stands(source):
    assert upward_imports("pairnn._core.checks", source)
    assert not upward_imports("pairnn._cli.demo", source)


def test_importing_needs_no_optional_package():
    optional = {
        "torchvision",
        "safetensors",
        "huggingface_hub",
        "matplotlib",
        "onnx",
        "onnxruntime",
        "scipy",
        "timm",
        "transformers",
    }
    code = "import sys, pairnn.testing, pairnn._cli; pairnn.testing.table(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert optional & set(loaded.stdout.split()) == set()
