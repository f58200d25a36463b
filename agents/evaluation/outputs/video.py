"""Recorded episodes as an animated GIF."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ....envs.layouts.layout import draw_layout
from ....envs.scene.scenario import Scenario
from ....envs.visualization.episode_renderer import EpisodeRenderer, FrameState, StepDetails
from ..recording import EpisodeTrajectory
from ..results import Evaluation

_EPISODE_MS, _FINAL_FRAME_MS = 8000, 2000
_FRAME_MS_RANGE = (120, 240)


def write_video(
    scenario: Scenario,
    evaluation: Evaluation,
    indices: Sequence[int],
    path: Path,
    max_frame_count: int = 80,
    adds_colour_view: bool = True,
) -> None:
    """Render the episodes with these `indices` in sequence, each in up to `max_frame_count` frames."""
    frames, durations_ms = list[Image.Image](), list[int]()
    for index in indices:
        trajectory = evaluation.trajectories[index]
        layout, title = draw_layout(scenario, trajectory.episode.seed), evaluation.format_title(index)
        render = EpisodeRenderer(scenario, layout, evaluation.outcomes, title, trajectory.track, adds_colour_view)
        last_step = len(trajectory.rows) - 1
        steps = np.unique(np.linspace(0, last_step, max_frame_count).astype(int)).tolist()
        for step in steps:
            frames.append(render(_make_frame_state(trajectory, step)).quantize(128, Image.Quantize.FASTOCTREE))
        durations_ms += [int(np.clip(_EPISODE_MS / len(steps), *_FRAME_MS_RANGE))] * (len(steps) - 1) + [
            _FINAL_FRAME_MS
        ]
    frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=durations_ms, loop=0, optimize=False)


def _make_frame_state(trajectory: EpisodeTrajectory, step: int) -> FrameState:
    """A UAV that has finished shows its last pose, and the last observation on which it acted."""
    assert trajectory.details is not None
    rows, episode = trajectory.rows, trajectory.episode
    steps, uavs = np.minimum(step, episode.steps), np.arange(len(episode.steps))
    details = StepDetails(
        np.linalg.norm(rows["velocity"][steps, uavs], axis=-1),
        rows["applied_action"][np.minimum(step + 1, episode.steps), uavs],
        trajectory.details["box"][steps, uavs],
        [trajectory.details[uav_step] for uav_step in np.minimum(step, episode.steps - 1)],
    )
    outcomes, yaw = episode.outcomes * (step >= episode.steps), rows["attitude"][steps, uavs, 2]
    aims = rows["aims"][steps, uavs]
    return FrameState(trajectory.track[: step + 1], yaw, rows["poses"][step], outcomes, aims, details)
