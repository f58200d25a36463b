"""The charts of a sweep's report."""

import io
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

Curve = Sequence[tuple[int, float]]  # (step, value), by step
Panel = Sequence[Sequence[Curve]]  # for each setting, the curve of each seed
COLOURS = [str(colour) for colour in TABLEAU_COLORS.values()]
_MAX_POINTS = 300


def compute_seed_band(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Return common steps (n,) and each seed's interpolated values (seeds, n), which are NaN outside its range."""
    seeds = [np.array(curve, float).T for curve in curves if curve]
    steps = np.unique(np.concatenate([seed[0] for seed in seeds]))
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _MAX_POINTS).astype(int))]
    tolerance = 0.03 * steps[-1]  # seeds end a few steps apart, and the mean must not jump to the last seed's value
    in_range = [(steps >= seed_steps[0] - tolerance) & (steps <= seed_steps[-1] + tolerance) for seed_steps, _ in seeds]
    return steps, np.where(in_range, [np.interp(steps, seed_steps, values) for seed_steps, values in seeds], np.nan)


def draw_panel(metric: str, panel: Panel) -> bytes:
    """Return a PNG of one metric, sized for a phone. The legend is in the HTML."""
    figure = Figure(figsize=(4.2, 3.1), layout="constrained")
    _plot_panel(figure.subplots(), metric, panel)
    return _encode_png(figure, dpi=160)


def draw_curves(panels: Mapping[str, Panel], names: Sequence[str]) -> bytes:
    """Return a standalone PNG of every metric, with a legend."""
    labels = [_escape_label(name, width=90) for name in names]
    legend_height = 0.25 * sum(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(8.5, 2.8 * len(panels) + legend_height), layout="constrained")
    for axes, metric in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
        _plot_panel(axes, metric, panels[metric])
    lines = [Line2D([], [], color=colour) for colour in COLOURS[: len(labels)]]
    figure.legend(lines, labels, loc="outside upper left", frameon=False)
    return _encode_png(figure)


def draw_importance(fractions: Mapping[str, float]) -> bytes:
    figure = Figure(figsize=(4.2, 0.8 + 0.45 * len(fractions)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        range(len(fractions)), list(fractions.values()), tick_label=[_escape_label(key, width=22) for key in fractions]
    )
    axes.bar_label(bars, fmt="{:.0%}", padding=3)
    axes.set(xlim=(0, 1.25), xticks=[], frame_on=False)
    axes.invert_yaxis()
    return _encode_png(figure, dpi=160)


def _plot_panel(axes: Axes, metric: str, panel: Panel) -> None:
    """Plot each setting's mean over seeds, in a band from its minimum to its maximum."""
    for index, (colour, seeds) in enumerate(zip(COLOURS, panel, strict=False)):
        if any(seeds):
            steps, values = compute_seed_band(seeds)
            marker = "o" if len(steps) < 4 else None
            axes.plot(steps, np.nanmean(values, 0), color=colour, marker=marker, zorder=20 - index)
            axes.fill_between(steps, np.nanmin(values, 0), np.nanmax(values, 0), color=colour, alpha=0.15, lw=0)
    axes.set(title=_escape_label(metric, width=40), xlabel="steps", xlim=(0, None))
    axes.locator_params("x", nbins=5)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)


def _escape_label(text: str, width: int) -> str:
    """Wrap `text`, and escape `$` (Matplotlib's math delimiter) and the characters that the font has no glyph for."""
    glyphs = font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_charmap()
    text = "".join(
        character if ord(character) in glyphs else character.encode("unicode_escape").decode() for character in text
    )
    return textwrap.fill(text, width).replace("$", r"\$")


def _encode_png(figure: Figure, dpi: int = 100) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()
