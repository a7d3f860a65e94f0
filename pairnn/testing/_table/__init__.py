"""The table of operations: each module here lists one family's records in `RECORDS`."""

from __future__ import annotations

import importlib
import pkgutil

from .._record import Record


def table() -> dict[str, Record]:
    """The record of every public operation, by its name below `pairnn`."""
    names = [info.name for info in pkgutil.iter_modules(__path__) if info.name[0] != "_"]
    families = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return {record.name: record for family in families for record in family.RECORDS}
