import numpy as np

from skysweep.agents.deploy.onboard.control_loop import ControlLoop
from skysweep.agents.deploy.onboard.pilot import Pilot, Senses
from skysweep.agents.deploy.onboard.vehicle import MissionUpdate, SensorCapture

GOAL = np.array([30.0, 0, 6])


class ScriptedVehicle:
    """Gives constant readings. Each script entry is a MissionUpdate, and whether that step has readings."""

    name = "scripted"

    def __init__(self, script):
        self._script, self._now_s, self.flown = iter(script), 0.0, []

    def read_clock(self):
        return self._now_s

    def wait_for(self, seconds):
        self._now_s += seconds

    def poll_mission(self):
        poll_mission, self._sees = next(self._script)
        return poll_mission

    def read_sensors(self, timeout_s):
        senses = Senses({"depth": np.full((24, 32), 9, np.float32)}, 6, 0, np.zeros(12), np.array([0, 0, 6]))
        return SensorCapture(senses, 0, 0) if self._sees else None

    def send_command(self, output, seconds):
        self.flown.append(tuple(output.velocity))

    acquire_control = hold_position = close = lambda self: None


def test_recurrent_state_survives_missing_frame_and_resets_between_episodes(forest_bundle):
    default, is_new_episode, waiting = (
        (MissionUpdate(GOAL), True),
        (MissionUpdate(GOAL, is_new_episode=True), True),
        (MissionUpdate(is_waiting=True), True),
    )
    script = [
        default,
        default,
        is_new_episode,
        (MissionUpdate(GOAL), False),
        default,
        waiting,
        default,
        default,
        (MissionUpdate(), True),
        default,
    ]
    ControlLoop(Pilot(forest_bundle), vehicle := ScriptedVehicle(script), lambda state: None).run(len(script))
    first, second = vehicle.flown[:2]
    assert first != second and vehicle.flown == [first, second] * 3 + [first]
