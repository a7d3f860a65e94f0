"""A converted model without its weights, as plain data. docs/model-files.md gives the format."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ..._core.checks import FLOAT_DTYPES
from .._complexify.build import lift, set_readout
from .._complexify.module import READOUTS, Complexified
from .._complexify.rules.mixing import mixing_rules
from .._errors import ConversionError, first_line, some
from .._runtime.record import examples, record_of, set_examples
from .._sources.libraries import LIBRARIES, Config
from .._sources.torchvision import Shapes, shapes_of, weightless
from .._tree import named_state
from .answers import compare_answers
from .edits import apply_edits, differences, doubts, find_edits, replaced_methods
from .options import plain, with_python_numbers

_LONGEST = 2**24
_LABELS = ("id2label", "label2id")
# With these a library would load weights or code, from a file or from a hub.
_LOADING = (
    *("pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path", "cache_dir"),
    *("use_pretrained_backbone", "auto_map", "trust_remote_code", "quantization_config"),
    "use_kernels",
)
_BUILT_IN = (None, "eager", "sdpa")
_SINCE_VERSION_3 = ("rules", "inputs", "generation")


@dataclasses.dataclass(frozen=True)
class Description:
    library: str
    architecture: str
    config: dict[str, Any]
    readout: str | None
    mix_parts: bool = False
    layers: dict[str, Any] = dataclasses.field(default_factory=dict)
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    rules: int = 1
    """The edition of `complexify`'s rules."""
    inputs: dict[str, Any] = dataclasses.field(default_factory=dict)
    generation: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_stock(self) -> bool:
        """Whether it is one of torchvision's models, of which a file can only set a few sizes."""
        return self.library == "torchvision" and not (self.layers or self.attributes)

    @property
    def version(self) -> int:
        """The oldest format that can hold it, so that a file keeps its version when it is tuned."""
        if (
            self.rules > 1
            or self.inputs
            or self.generation
            or not plain([*self.attributes.values()])
        ):
            return 3
        return 1 if self.is_stock and not self.mix_parts else 2

    def lift(self, real: nn.Module, shapes: Shapes | None = None) -> Any:
        rules = mixing_rules() if self.mix_parts else {}
        return lift(real, rules, shapes=shapes, edition=self.rules)

    def to_json(self) -> str:
        fields = {
            k: x for k, x in vars(self).items() if self.version == 3 or k not in _SINCE_VERSION_3
        }
        if self.version == 1:
            fields = {"architecture": self.architecture, **self.config, "readout": self.readout}
        return json.dumps({"version": self.version, **fields})

    @classmethod
    def from_json(cls, text: str) -> Description:
        if len(text) > _LONGEST:
            raise ConversionError(f"its description is longer than {_LONGEST:,} characters.")
        try:
            fields = json.loads(text)
            version, unsafe = fields.pop("version"), _unsafe_keys(fields.get("config"))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ConversionError("its description is not a JSON object with a version.") from error
        if version not in (1, 2, 3):
            raise ConversionError(
                f"it has format version {version!r}, and this pairnn reads versions 1 to 3. "
                "Upgrade pairnn."
            )
        if version == 1:
            named = {key: fields.pop(key) for key in ("architecture", "readout") if key in fields}
            fields = vars(cls("torchvision", "", fields, None)) | named if len(named) == 2 else {}
        names = [field.name for field in dataclasses.fields(cls)]
        names = [name for name in names if version != 2 or name not in _SINCE_VERSION_3]
        if fields.keys() != set(names):
            wanted = ", ".join(names) if version > 1 else "architecture and readout"
            raise ConversionError(f"its description must have the fields {wanted}.")
        choices = {"library": tuple(LIBRARIES), "readout": tuple(READOUTS), "rules": (1, 2)}
        kinds = {"architecture": str, "mix_parts": bool}
        for name, x in fields.items():
            if not (x in choices[name] if name in choices else type(x) is kinds.get(name, dict)):
                raise ConversionError(f"its description cannot have {name} = {x!r:.80}.")
        if unsafe:
            raise ConversionError(
                f"its configuration has {some(unsafe)}, by which a library loads files or code."
            )
        return cls(**fields)

    def skeleton(self, shapes: Shapes) -> Any:
        """The model, with weights on the meta device. `shapes` say which tensors stayed real."""
        library = LIBRARIES[self.library]
        try:
            with weightless():
                real = library.build(self.architecture, self.config)
            if self.generation:
                library.set_generation(real, self.generation)
            model = self.lift(real, shapes)
            apply_edits(model, self.layers, self.attributes, self.lift)
            set_examples(model, self.inputs)
        except ConversionError:
            raise
        except Exception as error:  # a constructor may answer a wrong argument with anything
            raise ConversionError(f"its description makes no model: {first_line(error)}") from error
        set_readout(model, self.readout)
        record: Any = record_of(model)
        record.mix_parts = self.mix_parts
        return model


def _is_unsafe(key: str, value: Any) -> bool:
    is_kernel = key.endswith("_implementation") and value not in _BUILT_IN  # one from the hub
    return key.startswith("_") or key in _LOADING or is_kernel


def _unsafe_keys(config: Any) -> list[str]:
    if isinstance(config, list):
        return [key for item in config for key in _unsafe_keys(item)]
    items = config.items() if isinstance(config, dict) else ()
    return [
        found
        for key, value in items
        if key not in _LABELS
        for found in ([key] if _is_unsafe(key, value) else _unsafe_keys(value))
    ]


def _storable(config: Mapping[Any, Any]) -> Config:
    """What a file may hold of a configuration. If the rest matters, the models will differ."""
    result = {}
    for key, given in config.items():
        value = with_python_numbers(given)
        if key in _LABELS or (plain(value) and not _is_unsafe(str(key), value)):
            result[key] = value
        elif isinstance(value, Mapping) and not _is_unsafe(str(key), value):
            result[key] = _storable(value)
        elif isinstance(value, list) and all(isinstance(item, Mapping) for item in value):
            result[key] = list(map(_storable, value))
    return json.loads(json.dumps(result, default=with_python_numbers))


def describe(model: Any) -> Description:
    """What rebuilds exactly this model. It is found anew, since the model may have changed."""
    library, record = LIBRARIES.get(type(model).__module__.partition(".")[0]), record_of(model)
    problems = []
    if library and isinstance(model, Complexified) and record and record.is_root:
        for architecture, config in library.identify(model):
            stock = Description(
                library.name,
                architecture,
                _storable(config),
                record.readout,
                record.mix_parts,
                rules=record.edition,
                inputs=examples(model),
                generation=library.generation(model),
            )
            try:
                return _checked(_with_edits(stock, model), model)
            except ConversionError as error:
                problems.append(error)
    unknown = (
        "it is not a whole model of torchvision, timm or transformers, converted by complexify."
    )
    raise problems[0] if problems else ConversionError(unknown)


def _with_edits(stock: Description, model: nn.Module) -> Description:
    rebuilt = stock.skeleton(shapes_of(named_state(model)))
    layers, attributes = find_edits(model, rebuilt, stock.lift)
    return dataclasses.replace(stock, layers=layers, attributes=attributes)


def _checked(description: Description, model: nn.Module) -> Description:
    """Build the model from the text that the file will hold, and compare the two."""
    rebuilt = Description.from_json(description.to_json()).skeleton(shapes_of(named_state(model)))
    if changed := differences(model, rebuilt):
        raise ConversionError(
            f"it differs from {description.architecture} in its layers, hooks, rules or ties, at "
            f"{some(changed)}."
        )
    blanks = named_state(rebuilt)
    for key, x in named_state(model).items():
        check_dtype(key, x, blanks[key])
    doubtful = doubts(model, rebuilt)
    hint = f" A file cannot hold what is set in {some(doubtful)}." if doubtful else ""
    try:
        has_run = compare_answers(model, rebuilt, LIBRARIES[description.library].example)
    except ConversionError as error:
        raise ConversionError(f"{error}{hint}") from error
    if doubtful and not has_run:
        raise ConversionError(f"no input was found on which to compare its answers.{hint}")
    if replaced := replaced_methods(model, rebuilt):
        raise ConversionError(f"a file cannot hold the function that is set as {some(replaced)}.")
    return description


def check_dtype(key: str, value: Tensor, blank: Tensor) -> None:
    """Raise unless a file may hold `value` for a tensor that the library makes as `blank`."""
    if value.dtype not in (FLOAT_DTYPES if blank.is_floating_point() else (blank.dtype,)):
        raise ConversionError(f"{key} has dtype {value.dtype}, not {blank.dtype}.")
