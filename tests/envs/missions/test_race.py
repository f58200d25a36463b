import numpy as np
import pytest

from skysweep.agents.baselines import SCRIPTS
from skysweep.agents.baselines.script_runner import ScriptedPolicyRunner
from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.transforms import to_heading
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.task.batched_env import Task, TaskConfig

RACE = load_scenario("race")


def fly_at_gate(start, speed_mps=3.0, **mission):
    """Fly north from `start` at one gate that stands at (0, 0, 3). Return the episode and its outcome's name."""
    changes = {"mission": {"kind": "race", "gates": [{"at": [0, 0, 3], "heading_deg": 0}]} | mission}
    changes |= {"uavs": {"starts": [start], "altitude_band": [0, 9]}, "action": "velocity", "max_steps": 120}
    task = Task(TaskConfig(RACE.changed(changes)), 1)
    task.begin(0, 0)
    step = task.step()
    while not step.finished:
        step = task.step(np.array([[[speed_mps / 5, 0, 0]]]))
    (episode,) = step.finished
    return episode, task.outcomes.names[episode.outcomes[0]]


@pytest.mark.parametrize(
    ("start", "options", "expected"),
    [
        ((-3, 0.38, 3.3), {}, "finished"),
        ((-3, 0.42, 3), {}, "collision"),
        ((-3, 0, 2.2), {}, "collision"),
        ((-3, 1.2, 3), {}, "timeout"),
        ((-3, 1.2, 3), {"miss_fails": True}, "missed_gate"),
        ((3, 0, 3), {"speed_mps": -3.0}, "timeout"),
    ],
)
def test_gate_is_passed_only_through_its_opening_and_along_its_heading(start, options, expected):
    episode, outcome = fly_at_gate(start, **options)
    assert outcome == expected
    assert np.isfinite(episode.figures["race_time_s"]) == (expected == "finished")


@pytest.mark.slow
def test_script_passes_20_gates_in_order_within_the_thrust_limit():
    task, runner = Task(TaskConfig(RACE), 1), ScriptedPolicyRunner(SCRIPTS["racing-line"](), RACE, 1)
    task.begin(0, 0)
    step, path = task.step(), [task.position[0, 0].copy()]
    while not step.finished:
        step = task.step(runner.act(step))
        path.append(task.position[0, 0].copy())
    path, index = np.array(path), 0
    for *centre, heading in np.resize(RACE.mission.get_gate_poses(), (20, 4)):
        local = to_heading(path - centre, np.array(heading))
        crossings = [i for i in range(index, len(path) - 1) if local[i, 0] < 0 <= local[i + 1, 0]]
        index = next(i for i in crossings if abs(local[i, 1:]).max() < 0.7)
        fraction = local[index, 0] / (local[index, 0] - local[index + 1, 0])
        assert abs(local[index] + fraction * (local[index + 1] - local[index])).max() <= 0.4
    assert step.finished[0].figures["race_time_s"] == pytest.approx((index + fraction) * 0.02)
    assert 17.56 < step.finished[0].figures["race_time_s"] < 20
    thrust_acceleration = np.diff(path, 2, axis=0) / 0.02**2 + (0, 0, 9.81)
    assert np.linalg.norm(thrust_acceleration, axis=1).max() <= 4 * 6.879 / 0.85


def test_only_training_starts_in_motion_at_random_gates():
    training = RACE.model_copy(update={"mission": RACE.mission.for_training()})
    assert {draw_layout(training, seed).first_gate for seed in range(60)} == {*range(7)}
    for layout in (draw_layout(RACE, seed) for seed in range(20)):
        assert abs(layout.starts - (-5, -4.5, 1.2)).max() <= 0.3
        assert (layout.first_gate, layout.velocities) == (0, None)


@pytest.mark.slow
def test_tensor_backend_gives_the_same_observations_and_rewards():
    results = []
    for device in (None, "cpu"):
        task = Task(TaskConfig(RACE.model_copy(update={"mission": RACE.mission.for_training()})), 16, device=device)
        for index in range(16):
            task.begin(index, index)
        task.step()
        steps = [task.step(task.backend.from_numpy(np.full((16, 1, 4), 0.02, np.float32))) for _ in range(20)]
        assert task.state.memory["passed_count"].any()
        results.append([np.asarray(steps[-1].observation["gates"]), np.array([step.reward for step in steps])])
    for expected, actual in zip(*results, strict=True):
        assert actual == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"mission.opening_m": 0.3}, "vehicle's diameter 0.4"), ({"mission.gates.2.at": [99, 0, 1]}, "gates.2.at")],
)
def test_impossible_track_is_rejected(changes, message):
    with pytest.raises(SkysweepError, match=message):
        RACE.changed(changes)
