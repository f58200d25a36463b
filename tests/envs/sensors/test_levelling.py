import numpy as np
import pytest

from skysweep.core.errors import SkysweepError
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.task.batched_env import Task, TaskConfig


def observe_while_tilted(stabilised, level, pitch_deg):
    sensors = {"image": {"kind": "grey", "level": level}, "box": {"level": level}, "imu": {}}
    camera = {"uavs.camera": {"stabilised": stabilised, "pitch_deg": pitch_deg}, "uavs.starts": [[80, 0, 6]]}
    scenario = load_scenario("three-gaps").changed(camera | {"sensors": sensors, "target.spread": [0, 0, 0]})
    task = Task(TaskConfig(scenario), 1)
    task.begin(0, 0)
    task.step()
    observation = task.step(np.array([[[0.5, 0.7, 0]]])).observation
    assert np.abs(observation["imu"][0, 0, 6:]).min() > 0.1
    return observation["image"][0, 0, 0, 20:64, 20:64].astype(int), observation["box"][0, 0]


@pytest.mark.parametrize("pitch_deg", [0, -15])
def test_levelled_frame_and_box_match_a_stabilised_cameras(pitch_deg):
    expected, tilted, levelled = (
        observe_while_tilted(*flags, pitch_deg) for flags in ((True, False), (False, False), (False, True))
    )
    assert np.abs(levelled[0] - expected[0]).mean() < np.abs(tilted[0] - expected[0]).mean() / 4
    assert levelled[1] == pytest.approx(expected[1], abs=0.02) and tilted[1] != pytest.approx(expected[1], abs=0.04)


def test_stabilised_camera_cannot_be_levelled():
    with pytest.raises(SkysweepError, match="expected a body-fixed camera"):
        observe_while_tilted(True, True, 0)
