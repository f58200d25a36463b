"""Trajectories as CSV and layouts as JSON Lines."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ....core.spreadsheet import escape_formula
from ....envs.config.termination import Outcomes
from ....envs.geometry.primitives import CENTRE, COLOUR, HALF, PITCH, ROLL, SHAPE, SHAPES, YAW, stack_solids
from ....envs.layouts.layout import draw_layout
from ....envs.scene.scenario import Scenario
from ....envs.task.batched_env import Seed
from ..recording import EpisodeTrajectory

_COLUMNS = "episode,step,uav,north,east,altitude,target_north,target_east,target_altitude,yaw_deg,outcome"
_OUTCOME_OFFSET = 7  # the number of numeric columns between `uav` and `outcome`


def write_trajectories(trajectories: Iterable[EpisodeTrajectory], outcomes: Outcomes, path: Path) -> None:
    """Write a row for each UAV and step, up to that UAV's last step. That row has the outcome and no action."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        for index, trajectory in enumerate(trajectories):
            rows, actions, last_steps = trajectory.rows, trajectory.actions, trajectory.episode.steps.tolist()
            if index == 0:
                action_columns = [f"action_{axis}" for axis in range(actions.shape[2])]
                writer.writerow([*_COLUMNS.split(","), "roll_deg", "pitch_deg", *action_columns])
            angles = np.degrees(rows["attitude"][..., [2, 0, 1]])
            numbers = np.concatenate([rows["position"], rows["aims"], angles, actions], axis=-1).round(4)
            cells = np.where(np.isnan(numbers), None, numbers).tolist()  # type: ignore[call-overload]
            names = [escape_formula(outcomes.names[outcome]) for outcome in trajectory.episode.outcomes]
            writer.writerows(
                [
                    index,
                    step,
                    uav,
                    *row[:_OUTCOME_OFFSET],
                    names[uav] * (step == last_steps[uav]),
                    *row[_OUTCOME_OFFSET:],
                ]
                for step, step_rows in enumerate(cells)
                for uav, row in enumerate(step_rows)
                if step <= last_steps[uav]
            )


def write_layouts(seeds: Sequence[Seed], scenario: Scenario, path: Path) -> None:
    """Write each episode's initial layout. In a mission without targets, `targets` holds the goals."""
    with path.open("w") as file:
        for index, seed in enumerate(seeds):
            layout = draw_layout(scenario, seed)
            rows = stack_solids(layout.solids)
            targets = rows[: layout.targets, CENTRE:HALF] if layout.targets or layout.goals is None else layout.goals
            rows[:, HALF:COLOUR] *= 2
            rows[:, YAW:] = np.degrees(rows[:, YAW:])
            solids = [_describe_solid(row) for row in rows.round(4).tolist()]
            file.write(json.dumps({"episode": index, "solids": solids, "targets": targets.round(4).tolist()}) + "\n")


def _describe_solid(row: list[float]) -> dict[str, Any]:
    """`row` holds full sizes and degrees."""
    angles = {"yaw_deg": row[YAW], "roll_deg": row[ROLL], "pitch_deg": row[PITCH]}
    return {"shape": SHAPES[int(row[SHAPE])], "centre": row[CENTRE:HALF], "size": row[HALF:COLOUR]} | angles
