"""The `pairnn` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from .. import __version__
from . import convert, demo, doctor


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="pairnn", description="Complex-valued neural network layers for PyTorch."
    )
    parser.add_argument("--version", action="version", version=f"pairnn {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in {"demo": demo, "doctor": doctor, "convert": convert}.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        module.configure(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    return args.run(args)
