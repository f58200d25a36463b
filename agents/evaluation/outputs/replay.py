"""Recorded episodes as a 3D replay: one HTML file that needs no network, with Plotly as its viewer."""

import base64
import html
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray
from plotly.offline import get_plotlyjs

from ....core.arrays import FloatArray
from ....envs.geometry.primitives import CENTRE, COLOUR, HALF, stack_solids
from ....envs.layouts.layout import Layout, draw_layout
from ....envs.scene.scenario import Scenario
from ....envs.visualization.colours import get_uav_colours
from ....envs.visualization.mesh_previews import simplify_triangles
from ..recording import EpisodeTrajectory
from ..results import Evaluation

_MAX_SOLIDS, _MAX_TRIANGLES = 1500, 60_000  # beyond these, the viewer is slow
_OBSERVATION_BYTES = 400_000  # for each episode, unless `_MIN_OBSERVED_UAVS` need more
_MIN_OBSERVED_UAVS, _MIN_MESH_MARGIN_M = 6, 15.0


def write_replay(scenario: Scenario, evaluation: Evaluation, indices: Sequence[int], path: Path) -> None:
    """Write the episodes with these `indices`, which must have been recorded with details."""
    data: dict[str, Any] = {
        "stepS": scenario.step_s,
        "uavs": _describe_uavs(scenario),
        "rewardNames": evaluation.detailed_reward_names,
        "hasDetector": evaluation.detector != "none",
        "zones": [[*zone.at, zone.radius, zone.top_radius, zone.height] for zone in scenario.no_fly_zones],
        "episodes": [_describe_episode(scenario, evaluation, index) for index in indices],
    }
    if mesh := scenario.load_mesh():
        points = np.concatenate([evaluation.trajectories[index].track.reshape(-1, 3) for index in indices])
        margin_m = max(_MIN_MESH_MARGIN_M, 0.3 * np.ptp(points, axis=0).max())
        low, high = points.min(axis=0) - margin_m, points.max(axis=0) + margin_m
        data["mesh"] = vars(simplify_triangles(mesh.triangles, low, high, _MAX_TRIANGLES))
    template, script = (Path(__file__).with_suffix(suffix).read_text("utf-8") for suffix in (".html", ".js"))
    page = Template(template).substitute(
        title=html.escape(scenario.name),
        data=json.dumps(data, default=_encode_array).replace("<", "\\u003c"),
        viewer=get_plotlyjs(),
        script=script,
    )
    path.write_text(page, "utf-8")


def _describe_uavs(scenario: Scenario) -> list[dict[str, Any]]:
    names, colours = scenario.uav_names, get_uav_colours(scenario)
    return [
        {
            "name": f"{names[uav]} ({group.name})" if scenario.groups else names[uav],
            "colour": colours[uav],
            "radiusM": group.scenario.vehicle.radius_m,
            "actionSize": group.scenario.action.spec().size,
        }
        for group in scenario.agent_groups
        for uav in range(group.agents.start, group.agents.stop)
    ]


def _describe_episode(scenario: Scenario, evaluation: Evaluation, index: int) -> dict[str, Any]:
    trajectory = evaluation.trajectories[index]
    episode, rows, details = trajectory.episode, trajectory.rows, trajectory.details
    assert details is not None
    layout, has_failed = draw_layout(scenario, episode.seed), evaluation.outcomes.failed(episode.outcomes)
    uav_order = np.lexsort([episode.steps, ~has_failed]).tolist()  # the earliest failure first
    return {
        "title": evaluation.format_title(index),
        "firstUav": uav_order[0],
        "lastSteps": episode.steps.tolist(),
        "outcomes": [evaluation.outcomes.names[outcome] for outcome in episode.outcomes],
        "failed": has_failed.tolist(),
        "solids": _select_solids(layout, trajectory.track),
        "speed": np.linalg.norm(rows["velocity"], axis=-1).round(2),
        "attitude": rows["attitude"].round(3),
        "position": rows["position"].round(3),
        "aims": rows["aims"],
        "poses": rows["poses"],
        "action": rows["applied_action"],
        "value": details["value"],
        "box": details["box"],
        "details": _describe_details(scenario, trajectory, uav_order),
    }


def _describe_details(scenario: Scenario, trajectory: EpisodeTrajectory, uav_order: list[int]) -> dict[int, Any]:
    """Return the observations and reward terms of as many UAVs in `uav_order` as fit in `_OBSERVATION_BYTES`."""
    assert trajectory.details is not None
    groups = [group for group in scenario.agent_groups for _ in range(group.count)]
    described: dict[int, Any] = {}
    byte_count = 0
    for uav in uav_order:
        if byte_count > _OBSERVATION_BYTES and len(described) >= _MIN_OBSERVED_UAVS:
            break
        group, details = groups[uav], trajectory.details[: trajectory.episode.steps[uav] + 1]
        observations: list[dict[str, Any]] = [
            {"name": name, "form": spec.form, "unit": spec.unit}
            | {"values": details[f"{group.name}/{name}"][:, uav - group.agents.start]}
            for name, spec in group.scenario.observation_specs.items()
        ]
        described[uav] = {"observations": observations, "rewards": details["reward_terms"][:, uav]}
        byte_count += sum(observation["values"].nbytes for observation in observations)
    return described


def _select_solids(layout: Layout, track: FloatArray) -> FloatArray:
    """Return the targets and moving solids, followed by the other solids that are nearest to `track`."""
    solids, tracked_count = stack_solids(layout.solids), max(layout.targets, layout.moving)
    if len(solids) <= _MAX_SOLIDS:
        return solids
    points = track.reshape(-1, 3)[:: track.size // 600 + 1, :2]
    distances = np.full(len(solids), np.inf)
    for point in points:
        distances = np.minimum(distances, np.hypot(*(solids[:, CENTRE : CENTRE + 2] - point).T))
    distances -= solids[:, HALF:COLOUR][:, :2].max(axis=1)
    distances[:tracked_count] = -np.inf
    return solids[np.sort(np.argsort(distances)[: max(_MAX_SOLIDS, tracked_count)])]


def _encode_array(array: NDArray[Any]) -> dict[str, Any]:
    """Return the JSON form that `decodeArrays` in replay.js reads."""
    dtype = "uint8" if array.dtype == np.uint8 else "float32"
    content = zlib.compress(array.astype(dtype).tobytes(), 1)
    return {"dtype": dtype, "shape": array.shape, "zlib": base64.b64encode(content).decode()}
