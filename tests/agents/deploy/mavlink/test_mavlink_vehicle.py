"""The control loop against a mock autopilot over UDP."""

import json
import math
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
import torch

from skysweep.agents.deploy.export import export_team
from skysweep.agents.deploy.mavlink.link import open_connection
from skysweep.agents.deploy.mavlink.mavlink_vehicle import MavlinkOptions, MavlinkVehicle
from skysweep.agents.deploy.onboard.callback_sensors import CallbackSensors
from skysweep.agents.deploy.onboard.control_loop import ControlLoop, LoopState
from skysweep.agents.deploy.onboard.pilot import Pilot
from skysweep.agents.deploy.onboard.sensor_input import CameraMount, SensorOptions
from skysweep.agents.policies.team import Team
from skysweep.agents.trials import PpoTrial
from skysweep.core.errors import SkysweepError

from ....envs.mavlink.mock_autopilot import EXTERNAL_MODES, PILOT_MODES, MockAutopilot

FIRMWARES = pytest.mark.parametrize("firmware", ["ardupilot", "px4"])
SET_MODE, ARM, TAKEOFF = 176, 400, 22
OPEN_SPACE = {"depth": np.full((24, 32), np.inf, np.float32)}


class Flight:
    """Runs the loop in a thread. The mock's clock advances only inside `run_until` and `run_for`."""

    def __init__(self, stack, bundle, firmware, boundary=None, **options):
        self.read_sensors, self.states, self.messages = lambda: OPEN_SPACE, [None], []
        pilot, connection = Pilot(bundle), open_connection("udpin:127.0.0.1:0")
        self.autopilot = stack.enter_context(closing(MockAutopilot(firmware, connection.port.getsockname()[1])))
        sensor_options = SensorOptions(5, mounts={None: CameraMount(False)})
        sensors = CallbackSensors(lambda: self.read_sensors(), pilot.sensors, sensor_options, self.messages.append)
        options = MavlinkOptions(**{"max_age_s": 5} | options)
        vehicle = MavlinkVehicle(connection, pilot.bundle, sensors, options, self.messages.append)
        stack.enter_context(closing(vehicle))
        self.loop = ControlLoop(pilot, vehicle, self.states.append, np.array([0.0, 500, 6]), boundary)
        self.result = stack.enter_context(ThreadPoolExecutor(1)).submit(self.loop.run)
        stack.callback(self.loop.stop)

    def run_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.messages
            if self.result.done():
                self.result.result()
            self.autopilot.step(0.05)
            time.sleep(0.004)

    def run_for(self, duration_s):
        deadline = time.monotonic() + duration_s
        self.run_until(lambda: time.monotonic() > deadline)

    def start_flying_east(self):
        self.autopilot.enter_external_mode()
        self.autopilot.attitude[2] = math.pi / 2
        self.run_until(lambda: self.autopilot.velocity[1] > 2)

    def is_stopped(self):
        return not any(self.autopilot.velocity)


@pytest.fixture
def start_flight(forest_bundle):
    with ExitStack() as stack:
        yield lambda firmware, bundle=forest_bundle, **options: Flight(stack, bundle, firmware, **options)


@FIRMWARES
def test_commands_only_between_handover_and_mode_change(start_flight, firmware):
    flight = start_flight(firmware)
    autopilot = flight.autopilot
    flight.run_until(lambda: flight.states[-1] is LoopState.WAITING)
    flight.run_for(0.2)
    assert bool(autopilot.setpoints) == (firmware == "px4")
    assert not any(setpoint.vx or setpoint.vy or setpoint.vz for setpoint in autopilot.setpoints)
    flight.start_flying_east()
    setpoint = autopilot.setpoints[-1]
    assert (setpoint.coordinate_frame, setpoint.type_mask) == (1, 0b0101_1100_0111)
    assert min(autopilot.streams[30], autopilot.streams[32]) >= 20

    autopilot.mode = PILOT_MODES[firmware]
    flight.run_until(lambda: flight.states[-1] is LoopState.WAITING)
    flight.run_for(0.05)
    autopilot.setpoints.clear()
    flight.run_for(0.2)
    flight.loop.stop()
    flight.run_until(flight.result.done)
    assert autopilot.setpoints == autopilot.commands == []


@pytest.mark.parametrize(("firmware", "expected"), [("ardupilot", [SET_MODE, ARM, TAKEOFF]), ("px4", [SET_MODE, ARM])])
@pytest.mark.slow
def test_takeoff_changes_mode_and_arms_once(start_flight, firmware, expected):
    flight = start_flight(firmware, takeoff_m=5)
    flight.run_until(lambda: flight.states[-1] is LoopState.FLYING)
    assert list(dict.fromkeys(flight.autopilot.commands)) == expected and flight.autopilot.position[2] < -4.4
    flight.autopilot.mode, flight.autopilot.commands = PILOT_MODES[firmware], []
    flight.run_for(1.2)
    assert flight.autopilot.commands == []


def test_holds_on_invalid_missing_or_blocked_sensors_and_on_exit(start_flight):
    flight, release = start_flight("ardupilot"), threading.Event()
    for fault in (lambda: {"depth": np.zeros((24, 32))}, lambda: None, lambda: release.wait(60) and None):
        flight.read_sensors = lambda: OPEN_SPACE
        flight.start_flying_east()
        flight.read_sensors = fault
        flight.run_until(flight.is_stopped)
    flight.read_sensors = lambda: OPEN_SPACE
    release.set()
    flight.start_flying_east()
    flight.loop.stop()
    flight.run_until(lambda: flight.result.done() and flight.is_stopped())


def test_holds_while_position_is_stale(start_flight):
    flight = start_flight("px4", max_age_s=0.3)
    flight.start_flying_east()
    flight.run_until(lambda: flight.autopilot.streams.pop(32, None) is None and flight.is_stopped())
    flight.run_until(lambda: any("no LOCAL_POSITION_NED" in message for message in flight.messages))
    flight.start_flying_east()  # the stream is requested again


def test_holds_outside_boundary_in_scenario_frame(start_flight):
    flight = start_flight("ardupilot", boundary=np.array([[-50, 50], [-20, 10], [2, 20]]), origin=(0, 5, 0))
    flight.start_flying_east()
    flight.run_until(lambda: flight.states[-1] is LoopState.OUTSIDE and flight.is_stopped())
    assert flight.autopilot.position[1] > 15


@pytest.fixture(scope="module")
def attitude_bundle(forest, tmp_path_factory):
    """Its policy rolls right by half of `max_tilt_deg`, at hover thrust."""
    scenario = forest.changed({"vehicle": "arducopter", "action": "attitude", "sensors": {"clock": {}}})
    team = Team(PpoTrial(scenario=scenario))
    with torch.no_grad():
        team.policy(0).mean.weight.zero_()
        team.policy(0).mean.bias.copy_(torch.tensor([0.5, 0, 0, 0]))
    return next(iter(export_team(team, None, tmp_path_factory.mktemp("attitude"))))


@pytest.mark.parametrize(("firmware", "thrust"), [("ardupilot", 0.3), ("px4", 0.5)])
def test_attitude_bundle_sends_quaternion_and_autopilot_hover_thrust(start_flight, attitude_bundle, firmware, thrust):
    flight = start_flight(firmware, attitude_bundle)
    flight.autopilot.enter_external_mode()
    flight.run_until(lambda: flight.autopilot.setpoints and hasattr(flight.autopilot.setpoints[-1], "q"))
    setpoint = flight.autopilot.setpoints[-1]
    half_roll = math.radians(Pilot(attitude_bundle).bundle.site.vehicle.controller.max_tilt_deg) / 4
    assert setpoint.q == pytest.approx([math.cos(half_roll), math.sin(half_roll), 0, 0], abs=1e-6)
    assert (setpoint.type_mask, setpoint.thrust) == (7, pytest.approx(thrust))


def test_thrust_is_not_sent_where_arducopter_reads_a_climb_rate(start_flight, attitude_bundle):
    flight = start_flight("ardupilot", attitude_bundle)
    flight.autopilot.parameters["GUID_OPTIONS"] = 1
    flight.autopilot.enter_external_mode()
    with pytest.raises(SkysweepError, match=r"GUID_OPTIONS is 1, .* expected 9"):
        flight.run_until(lambda: False)
    assert not any(hasattr(setpoint, "q") for setpoint in flight.autopilot.setpoints)


@pytest.mark.parametrize("url", ["udp://:14540", "14550", "", "/bin/true", "udpin:127.0.0.1:99999", "/dev/absent,9600"])
def test_invalid_url_is_rejected(url):
    with pytest.raises(SkysweepError, match="--mavlink: "):
        open_connection(url)


@pytest.mark.slow
def test_command_flies_to_goal_with_onboard_packages_only(fly, forest_bundle, tmp_path, monkeypatch):
    (tmp_path / "camera.py").write_text(
        "import numpy\ndef read(): return {'depth': (numpy.full((48, 64), 30.0), (32, 32, 31.5, 23.5))}"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    arguments = [forest_bundle, f"--mavlink=udpin:127.0.0.1:{port}", "--sensors=camera:read", "--goal=12,0,5"]
    assert "--camera-mount: is missing" in "".join(fly(*arguments).communicate())
    process = fly(*arguments, "--camera-mount=fixed", "--until-arrival", "--max-age=5")
    with closing(MockAutopilot("px4", port)) as autopilot:
        while not autopilot.setpoints and process.poll() is None:
            autopilot.step(0.05)
            time.sleep(0.02)
        autopilot.enter_external_mode()
        while process.poll() is None:
            autopilot.step(0.05)
            time.sleep(0.02)
    output, errors = process.communicate()
    assert json.loads(output)["arrivals"] == 1, errors
    assert math.dist(autopilot.position, (12, 0, -5)) < 2.5 and autopilot.mode == EXTERNAL_MODES["px4"]
