"""Warnings about feasible scenarios that a policy without sensors can solve."""

from collections.abc import Iterator

import numpy as np

from ..geometry.bounding_boxes import to_box_values
from ..geometry.transforms import compute_norms
from ..layouts.layout import draw_layout
from ..rendering.camera import Camera
from ..scene.scenario import Scenario
from .direct_flight import run_direct_flights

_EPISODE_COUNT = 48
_TRIVIAL_SUCCESS_RATE = 0.7  # of a policy without sensors


def iter_warnings(scenario: Scenario) -> Iterator[str]:
    if scenario.mission.arrives_by_sight:
        yield from _iter_target_warnings(scenario)
    elif (
        draw_layout(scenario, 0).goals is not None
        and (success_rate := _measure_straight_line_success(scenario)) >= _TRIVIAL_SUCCESS_RATE
    ):
        yield f"a blind team that flies straight to its goals succeeds in {success_rate:.0%} of episodes; add obstacles"


def _iter_target_warnings(scenario: Scenario) -> Iterator[str]:
    target, fov_deg = scenario.target, scenario.uavs.camera.fov_deg
    assert target and target.centre
    layouts = [draw_layout(scenario.model_copy(update={"scatter": ()}), seed) for seed in range(_EPISODE_COUNT)]
    outside_fraction = np.mean(
        [compute_norms(layout.target - target.centre) > target.search_radius for layout in layouts]
    )
    if outside_fraction > 0.5:
        yield f"the target lies outside target.search_radius in {outside_fraction:.0%} of episodes; raise that radius"
    line = np.array(target.centre) + np.arange(-60.0, target.spread[0], 0.5)[:, None] * (1, 0, 0)
    arrives = [
        any(to_box_values(Camera(eye, 1, 1, fov_deg).box(layout.solids[:1]))[4] > target.arrival_area for eye in line)
        for layout in layouts
    ]
    if np.mean(arrives) >= _TRIVIAL_SUCCESS_RATE:
        yield (
            f"a team that never looks for the target, but flies north through target.centre, arrives at it in "
            f"{np.mean(arrives):.0%} of episodes; widen target.spread to the east and west"
        )


def _measure_straight_line_success(scenario: Scenario) -> float:
    return float(np.mean([episode.success for episode in run_direct_flights(scenario, range(_EPISODE_COUNT))]))
