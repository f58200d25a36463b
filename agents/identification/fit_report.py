"""A vehicle fit as a YAML file, a summary and a plot."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .vehicle_fit import VehicleFit

_POOR_FIT = 0.7
_UNFITTED_KEYS = {"name", "physics_step_s", "controller.kind"}  # settings of the model, not properties of a vehicle


def _iterate_fields(fit: VehicleFit) -> Iterator[tuple[str, Any]]:
    """Yield each dotted key with its value, rounded to five significant digits."""
    data = json.loads(
        fit.vehicle.model_dump_json(exclude={"name"}), parse_float=lambda text: float(f"{float(text):.5g}")
    )
    controller = data.pop("controller")
    yield from data.items()
    yield from ((f"controller.{key}", value) for key, value in controller.items())


def _list_components(key: str, value: Any) -> dict[str, Any]:
    is_vector = isinstance(value, list) and key != "rotors"
    return {f"{key}.{index}": item for index, item in enumerate(value)} if is_vector else {key: value}


def _describe_origin(fit: VehicleFit, key: str, value: Any) -> str:
    errors = [fit.standard_errors.get(name) for name in _list_components(key, value)]
    if key in fit.sources or key in _UNFITTED_KEYS or all(error is None for error in errors):
        return fit.sources.get(key, "" if key in _UNFITTED_KEYS else "not identified")
    return ", ".join("not identified" if error is None else f"+-{error:.2g}" for error in errors)


def format_yaml(fit: VehicleFit) -> str:
    """Return the vehicle file, with each value's standard error or origin in a comment."""
    lines = [
        "# Written by `skysweep vehicle fit`. A comment gives the standard errors of its line's values.",
        f"# A value that is not identified is assumed, from {json.dumps(fit.base_name)} unless the logs exclude that.",
    ]
    for key, value in _iterate_fields(fit):
        comment = f"  # {origin}" if (origin := " ".join(_describe_origin(fit, key, value).split())) else ""
        if key == "rotors":
            lines.append(f"rotors:{comment}")
            lines += [f"  - {{at: {rotor['at']}, clockwise: {json.dumps(rotor['clockwise'])}}}" for rotor in value]
            continue
        lines += ["controller:"] * (key == "controller.kind")
        lines.append(f"{key.replace('controller.', '  ')}: {value}{comment}")
    return "\n".join([*lines, ""])


def summarise_fit(fit: VehicleFit) -> dict[str, Any]:
    components = {
        name: item
        for key, value in _iterate_fields(fit)
        if key not in _UNFITTED_KEYS and key not in fit.sources
        for name, item in _list_components(key, value).items()
    }
    errors = {
        one.name: {"unit": one.unit}
        | {
            part: dict(zip(("rmse", "explained"), one.compute_errors(held_out), strict=True))
            for part, held_out in (("fitted", False), ("held_out", True))
        }
        for one in fit.comparisons
    }
    return {
        "base": fit.base_name,
        "identified": {
            key: {"value": value, "standard_error": fit.standard_errors[key]}
            for key, value in components.items()
            if key in fit.standard_errors
        },
        "given": fit.sources,
        "not_identified": [key for key in components if key not in fit.standard_errors],
        "errors": errors,
    }


def format_summary(summary: dict[str, Any]) -> str:
    def format_errors(errors: dict[str, float], unit: str) -> str:
        explained = f"{errors['explained']:.1%}" if errors["explained"] > 0 else "none"
        return (
            f"{errors['rmse']:8.3f} {unit:<8}{explained:>7}" if np.isfinite(errors["rmse"]) else f"{'no samples':>24}"
        )

    lines = [f"{'RMSE and variance explained':<28}{'fitted part':>24}{'held-out part':>26}"]
    for name, errors in summary["errors"].items():
        fitted, held_out = (format_errors(errors[part], errors["unit"]) for part in ("fitted", "held_out"))
        lines.append(f"{name:<28}{fitted}  {held_out}")
    lines += ["", "Identified:"]
    lines += [
        f"  {key} = {one['value']:.4g} +- {one['standard_error']:.2g}" for key, one in summary["identified"].items()
    ]
    lines += [f"{key}: {source}" for key, source in summary["given"].items()]
    assumed = f"Not identified, and assumed (base {summary['base']}): {', '.join(summary['not_identified'])}"
    lines.append(textwrap.fill(assumed, 110, subsequent_indent="  "))
    poor = [name for name, errors in summary["errors"].items() if errors["fitted"]["explained"] < _POOR_FIT]
    if poor:
        lines.append(f"The model explains under {_POOR_FIT:.0%} of: {', '.join(poor)}.")
    if "mass_kg" in summary["not_identified"]:
        lines.append("No log shows the mass. Forces and inertias scale with it, so give --mass for their true values.")
    return "\n".join(lines)


def draw_fit(fit: VehicleFit, path: Path) -> None:
    """Plot each measured quantity with the model's prediction, and shade the held-out part."""
    figure = Figure((11, 0.8 + 1.5 * len(fit.comparisons)), layout="constrained")
    all_axes = figure.subplots(len(fit.comparisons), squeeze=False)[:, 0]
    for axes, one in zip(all_axes, fit.comparisons, strict=True):
        time_s = one.period_s * np.arange(len(one.measured))
        axes.plot(time_s, one.measured, color="#555555", linewidth=0.8, label="log")
        axes.plot(time_s, one.predicted, color="#e8590c", linewidth=0.8, label="model")
        shading = {"transform": axes.get_xaxis_transform(), "color": "#dbe7f5", "label": "held out"}
        axes.fill_between(time_s, 0, 1, where=one.is_held_out.tolist(), **shading)
        axes.set_ylabel(f"{one.name}\n({one.unit})", fontsize=8)
        axes.margins(x=0)
    all_axes[-1].set_xlabel("scored flight time (s)")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    figure.savefig(path, dpi=110)
