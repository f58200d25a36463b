"""Formats an evaluation report as text."""

from collections.abc import Iterator
from typing import Any

_MIN_UAV_SUCCESS_RATE = 0.05  # a UAV below this is reported as nearly always failing
_MIN_TEAM_SUCCESS_RATE = 0.5
_MAX_LISTED_UAVS = 8


def format_rate(report: dict[str, Any]) -> str:
    return "{:.1%} (95% interval {:.1%} to {:.1%})".format(report["success_rate"], *report["interval"])


def format_outcomes(report: dict[str, Any]) -> Iterator[str]:
    """Yield the groups' success rates, the outcome fractions, the mission's metrics and the most frequent failures."""
    for name, group in report.get("groups", {}).items():
        yield f"Success of {name}: {format_rate(group)}"
    if report.get("opposed") and "groups" not in report:
        rates = list(report["uav_success_rates"].items())[:_MAX_LISTED_UAVS]
        yield "Success of each UAV: " + ", ".join(f"{name} {rate:.1%}" for name, rate in rates)
        yield "These UAVs never all succeed together. `scenario.groups` gives each side its own success rate."
    fractions = sorted(report["outcomes"].items(), key=lambda item: -item[1])
    yield "UAV outcomes: " + ", ".join(f"{name} {fraction:.1%}" for name, fraction in fractions if fraction)
    if metrics := report.get("figures"):
        yield "Means: " + ", ".join(f"{name} {value:.3g}" for name, value in metrics.items())
    for failure in report.get("failures", [])[: 5 if report["success_rate"] < 0.9 else 2]:
        yield "  {count} x {cause}: {uav} near north {north:g}, east {east:g}".format(**failure)


def has_team_rate(report: dict[str, Any]) -> bool:
    """Return False if the team's success rate is zero only because its sides cannot succeed together."""
    return not (report.get("opposed") and report["success_rate"] == 0)


def format_final_report(report: dict[str, Any]) -> Iterator[str]:
    """Yield the lines that follow training: the result, and hints if it is poor."""
    result = f"Success rate: {format_rate(report)}" if has_team_rate(report) else "Opposed sides, evaluated"
    yield f"{result} on {report['episodes']} unseen episodes"
    yield from format_outcomes(report)
    if report.get("opposed"):
        return
    rates = report.get("uav_success_rates", {})
    failing = [name for name, rate in rates.items() if rate < _MIN_UAV_SUCCESS_RATE]
    if failing and len(rates) > 1:
        hint = "" if len(failing) == len(rates) else "; network.shared=true lets it learn from its teammates"
        yield f"Nearly always fails: {', '.join(failing[:_MAX_LISTED_UAVS])}{hint}"
    if (baseline := report.get("started_from")) and baseline["difference"] < 0:
        caveat = "" if baseline["p_value"] < 0.05 else ", though the difference is not significant"
        yield f"This team is worse than the one it started from, which scores {format_rate(baseline)} here{caveat}."
        yield "Keep that one, or fine-tune with a lower ppo.lr and ppo.log_std."
    if report["success_rate"] < _MIN_TEAM_SUCCESS_RATE and "script" not in report:
        yield "It has learned little. Open its replay.html, run `skysweep scenario check`, or train for longer."
