"""The results as Markdown tables and as a chart."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .timing import OURS, REAL, Result


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def replace_block(page: Path, text: str, mark: str = "measured") -> None:
    """Put `text` between the page's `<!-- measured -->` marks, or those of another name."""
    before, _, after = re.split(f"<!-- /?{mark} -->", page.read_text(encoding="utf-8"))
    page.write_text(f"{before}<!-- {mark} -->\n{text}\n<!-- /{mark} -->{after}", encoding="utf-8")


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}" if value < 1000 else f"{value:.0f}"


def _races(results: list[Result]) -> str:
    def row(r: Result) -> list[str]:
        rival = f"{_number(r.ms[r.rival])} ({r.rival})" if r.rival else "none"
        speed = f"{r.ratio:.2f}x" if r.ratio else ""
        cost = f"{r.ms[OURS] / r.ms[REAL]:.2f}" if REAL in r.ms else ""
        return [r.name, _number(r.ms[OURS]), rival, speed, _number(r.ms.get(REAL)), cost]

    header = "Work", "pairnn, ms", "Fastest other, ms", "Speed-up", "Real, ms", "pairnn / real"
    return table(header, map(row, results))


def _grid(corner: str, rows: dict[str, dict[str, float]]) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    return table(
        [corner, *columns], ([n, *(_number(r.get(c)) for c in columns)] for n, r in rows.items())
    )


def markdown(machine: str, results: dict[str, Any]) -> str:
    parts = [f"Measured on: {machine}."]

    def section(key: str, title: str, render: Any) -> None:
        if results.get(key):
            parts.extend([f"### {title}", render(results[key])])

    def training(races: list[Result]) -> str:
        plain = f"{OURS}, no compiler"
        rows = [
            (r.name, _number(r.ms[plain]), f"{r.ms[r.rival] / r.ms[plain]:.2f}x")
            for r in races
            if plain in r.ms and r.rival
        ]
        without = table(("Without the compiled kernels", "pairnn, ms", "Speed-up"), rows)
        return f"{_races(races)}\n\n{without}" if rows else _races(races)

    def tiny(races: list[Result]) -> str:
        rows = {
            r.name: {n: 1e3 * t for n, t in r.ms.items()}
            | {"difference": 1e3 * (r.ms[OURS] - r.ms["native"])}
            for r in races
        }
        return _grid("Call", rows)

    def compiled(races: list[Result]) -> str:
        rows = [
            (r.name.partition(", ")[2], f"{r.ms[f'{OURS}, compiled'] / r.ms[OURS]:.2f}")
            for r in races
        ]
        return table(("Network", "Compiled time / eager time"), rows)

    def inference(races: list[Result]) -> str:
        header = "Network", "Fused, ms", "Not fused, ms", "Fastest other, ms", "Speed-up"
        rows = [
            (
                r.name.partition(", ")[2],
                _number(r.ms[OURS]),
                _number(r.ms[f"{OURS}, not fused"]),
                f"{_number(r.ms[r.rival])} ({r.rival})",
                f"{r.ratio:.2f}x",
            )
            for r in races
            if r.rival
        ]
        return table(header, rows)

    section("training", "A whole AdamW step", training)
    section("layers", "Layers, forward plus backward", _races)
    section("tiny", "A call on a tiny input, in microseconds", tiny)
    section("memory", "Saved for backward, in MiB", lambda t: _grid("Network", t))
    section("growth", "Growth at ten times the batch", lambda t: _grid("Network", t))
    section("inference", "Inference with `fuse_conv_bn`", inference)
    section("compile", "The step under `torch.compile`", compiled)
    section("converted", "A native model's step, before and after `from_native`", _races)
    races = [r for key in ("training", "layers", "inference") for r in results.get(key, [])]
    left_out = [
        (r.name, ", ".join(f"{n} {why}" for n, why in r.excluded.items()))
        for r in races
        if r.excluded
    ]
    if left_out:
        parts.extend(["### Libraries left out of a comparison", table(("Work", "Why"), left_out)])
    return "\n\n".join(parts)


def chart(results: list[Result], path: Path) -> None:
    """One bar for each race: the fastest alternative's time over pairnn's."""
    from matplotlib.figure import Figure

    results = [r for r in results if r.ratio][::-1]
    figure = Figure(figsize=(9, 1.2 + 0.27 * len(results)), layout="constrained")
    axes = figure.subplots()
    names, ratios = [r.name for r in results], [r.ratio for r in results]
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{r.ratio:.2f}x {r.rival}" for r in results], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlim(min([0.5, *ratios]) / 2, max([2, *ratios]) * 2.5)
    axes.set_xlabel("pairnn's speed over the fastest alternative's, forward plus backward")
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
