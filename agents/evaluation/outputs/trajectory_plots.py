"""Top-down plots of evaluated trajectories."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ....envs.config.termination import Outcomes
from ....envs.geometry.primitives import CENTRE, COLOUR, GONE
from ....envs.layouts.layout import draw_layout
from ....envs.scene.scenario import Scenario
from ....envs.visualization.map_plots import add_legend, draw_map, draw_targets, draw_tracks, zoom_to_track
from ..recording import SAMPLE_COUNT, EpisodeTrajectory
from ..results import Evaluation

_MAX_PANELS, _PANELS_PER_ROW = 6, 3
_TITLE_INCHES, _FOOTER_INCHES, _AXIS_INCHES = 0.75, 1.25, 0.75
_FAILURE_STYLES = [("X", "#e5191f"), ("P", "#ff7b00"), ("s", "#b23aee"), ("o", "#00a2ff"), ("D", "#00b37e")]


def plot_trajectories(scenario: Scenario, evaluation: Evaluation, path: Path) -> None:
    """Plot a sample of the episodes, failures first. If their layouts differ, each episode gets its own panel."""
    if has_shared_map := _has_shared_map(scenario, evaluation):
        panels, panel_inches = [evaluation.select_episodes(SAMPLE_COUNT, SAMPLE_COUNT)], 7.5
    else:
        failure_count = max(_MAX_PANELS - 2, _MAX_PANELS - int(evaluation.successes.sum()))
        indices = evaluation.select_episodes(failure_count, _MAX_PANELS)[:_MAX_PANELS]
        panels, panel_inches = [[index] for index in indices], 4.2
    row_count, column_count = -(-len(panels) // _PANELS_PER_ROW), min(len(panels), _PANELS_PER_ROW)
    width, height = max(panel_inches * column_count, 8), panel_inches * row_count + _TITLE_INCHES + _FOOTER_INCHES
    # The margins are fixed, because a layout engine would draw the figure several times.
    figure = Figure((width, height), dpi=90)
    margins = _AXIS_INCHES / width, _FOOTER_INCHES / height, 1 - 0.2 / width, 1 - _TITLE_INCHES / height
    figure.subplots_adjust(*margins, wspace=0.22, hspace=0.25)
    for number, indices in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, column_count, number)
        _draw_episodes(axes, scenario, [evaluation.trajectories[index] for index in indices], evaluation.outcomes)
        if not has_shared_map:
            axes.set_title(evaluation.format_title(indices[0]), y=1, fontsize=11, parse_math=False)
    title = f"{scenario.name}: {_format_successes(evaluation)} ({sum(map(len, panels))} drawn)"
    figure.suptitle(title, parse_math=False)
    if evaluation.label_prefix and not has_shared_map:
        command = f"skysweep evaluate RUN --replay replay.html --film {evaluation.label_prefix}{panels[0][0]}"
        figure.text(0.5, 0.05 / height, f"To replay an episode: {command}", ha="center", va="bottom", fontsize=9)
    add_legend(figure, bottom=0.22 / height)
    figure.savefig(path, **({"pil_kwargs": {"compress_level": 3}} if path.suffix == ".png" else {}))  # type: ignore[arg-type]


def _format_successes(evaluation: Evaluation) -> str:
    columns = evaluation.group_successes
    if not columns and evaluation.is_opposed:
        columns = {f"uav_{uav}": successes for uav, successes in enumerate(evaluation.agent_successes.T[:8])}
    counts = ", ".join(f"{name} {successes.sum()}" for name, successes in columns.items())
    episode_count = len(evaluation.seeds)
    if counts:
        return f"successes in {episode_count} episodes: {counts}"
    return f"{evaluation.successes.sum()} of {episode_count} succeeded"


def _has_shared_map(scenario: Scenario, evaluation: Evaluation) -> bool:
    first, last = (draw_layout(scenario, seed) for seed in (evaluation.seeds[0], evaluation.seeds[-1]))
    if first.targets > 1 or first.moving or first.goals is None or not np.all(first.goals == last.goals):
        return False
    return np.array_equal(first.solids[first.targets :, CENTRE:COLOUR], last.solids[last.targets :, CENTRE:COLOUR])


def _draw_episodes(
    axes: Axes, scenario: Scenario, trajectories: Sequence[EpisodeTrajectory], outcomes: Outcomes
) -> None:
    episodes = [trajectory.episode for trajectory in trajectories]
    layout = draw_layout(scenario, episodes[0].seed)
    draw_map(axes, scenario, layout.solids[max(layout.targets, layout.moving) :])
    draw_tracks(axes, [trajectory.track for trajectory in trajectories], scenario)
    size = 120 if len(trajectories) * len(layout.starts) < 9 else 40
    if layout.targets:
        poses = [trajectory.rows["poses"][[0, -1], : layout.targets, :3] for trajectory in trajectories]
        initial, final = np.concatenate(poses, axis=1)
        draw_targets(axes, initial, "target", size)
        if len(removed := initial[final[:, 2] == GONE]):
            axes.scatter(
                removed[:, 1], removed[:, 0], 2 * size, "none", edgecolors="#007f5f", label="confirmed", zorder=3
            )
    else:
        draw_targets(axes, np.concatenate([episode.aims for episode in episodes]), "goal", size)
    for path in np.moveaxis(trajectories[0].rows["poses"][:, : layout.moving], 1, 0):
        if np.ptp(path[:, :2], axis=0).any():
            axes.plot(path[:, 1], path[:, 0], "--", color="#b08d00", lw=1, label="moving solid")
    causes = [(name, code) for name, code in outcomes.codes.items() if not outcomes.succeeds[code]]
    for index, (name, code) in enumerate(causes):
        if len(ends := np.concatenate([episode.ends[episode.outcomes == code] for episode in episodes])):
            marker, colour = _FAILURE_STYLES[(index - 1) % len(_FAILURE_STYLES)]  # a collision is the second cause
            label = name.replace("_", " ")
            axes.scatter(
                ends[:, 1], ends[:, 0], 1.5 * size, colour, marker=marker, ec="white", lw=1.2, label=label, zorder=4
            )
    if len(trajectories) == 1:
        zoom_to_track(axes, trajectories[0].track)
