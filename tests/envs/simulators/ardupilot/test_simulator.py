"""The simulator against a mock SITL. With SKYSWEEP_ARDUCOPTER set to a binary, also against ArduCopter."""

import json
import math
import os
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from skysweep.core.errors import SkysweepError
from skysweep.envs.config.control_mode import ControlMode
from skysweep.envs.config.vehicle_config import load_vehicle
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.readings import Sensors, Status
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.simulators.ardupilot.airframe import match_airframe
from skysweep.envs.simulators.ardupilot.config import ArduPilotConfig
from skysweep.envs.simulators.ardupilot.environment import SitlEnvironment
from skysweep.envs.simulators.factory import get_simulator_factory

MOCK_SITL = Path(__file__).parents[2] / "mavlink" / "mock_autopilot.py"
FLYING, NORTH_AND_UP = np.ones((1, 1), bool), np.array([[[3.0, 0, 1]]])


@pytest.fixture(scope="module")
def forest():
    return load_scenario("forest")


@pytest.fixture
def make_simulator(forest):
    def make(command, **options):
        factory = get_simulator_factory("ardupilot", ardupilot=ArduPilotConfig(command=command, **options))
        return stack.enter_context(closing(factory(forest, 1, Sensors(motion=True))))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def mock_command(tmp_path):
    (path := tmp_path / "mock sitl").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{MOCK_SITL}" "$@"\n')
    path.chmod(0o755)
    return str(path)


def get_sitl_process():
    (process,) = (child for child in psutil.Process().children(recursive=True) if str(MOCK_SITL) in child.cmdline())
    return process


def reset_and_wait(simulator, layout):
    simulator.reset(0, layout)
    while simulator.read().status[0] == Status.BUSY:
        pass


def test_reset_moves_scenario_frame_and_rotates_commands(make_simulator, mock_command, forest):
    simulator, layout = make_simulator(mock_command), draw_layout(forest, 0)
    reset_and_wait(simulator, layout)
    np.testing.assert_allclose(simulator.read().position[0], layout.starts)
    assert simulator.read().motion[0, 0, 5] == pytest.approx(layout.headings[0])
    simulator.command(NORTH_AND_UP, FLYING)
    simulator.read()
    lines = Path(get_sitl_process().cwd(), "frames.jsonl").read_text().splitlines()
    frames = [json.loads(line) for line in lines]
    assert np.abs([frame["position"] for frame in frames]).max() < 0.5  # the autopilot saw no jump
    assert frames[0]["imu"]["accel_body"] == [0, 0, -9.81]  # at rest on the ground
    assert frames[-1]["velocity"][2] < -0.5 and simulator.read().motion[0, 0, 2] > 0.5
    setpoint = frames[-1]["setpoint"]
    assert math.atan2(setpoint["vy"], setpoint["vx"]) == pytest.approx(-layout.headings[0], abs=1e-4)
    assert setpoint["yaw"] == pytest.approx(0, abs=1e-4)


def test_environment_sends_velocity_commands_and_yaw_rates_to_sitl(mock_command, forest):
    with closing(SitlEnvironment(forest, Sensors(), ArduPilotConfig(command=mock_command))) as environment:
        environment.reset(0, draw_layout(forest, 0))
        environment.turn(np.array([[30.0]]))
        environment.command(NORTH_AND_UP, FLYING)
        last_line = Path(get_sitl_process().cwd(), "frames.jsonl").read_text().splitlines()[-1]
    setpoint = json.loads(last_line)["setpoint"]
    assert (setpoint["vz"], setpoint["yaw_rate"]) == pytest.approx((-1, math.radians(30)))


def test_sitl_is_isolated_restarted_after_kill_and_stopped_on_close(make_simulator, mock_command, forest):
    simulator, layout = make_simulator(mock_command), draw_layout(forest, 0)
    reset_and_wait(simulator, layout)
    process = get_sitl_process()
    assert os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    process.send_signal(signal.SIGKILL)
    simulator.command(NORTH_AND_UP, FLYING)
    assert simulator.read().status[0] == Status.LOST
    reset_and_wait(simulator, layout)
    simulator.command(NORTH_AND_UP, FLYING)
    assert (simulator.read().status[0], simulator.read().metrics["restarts"]) == (Status.READY, 1)
    directory = Path((process := get_sitl_process()).cwd())
    simulator.close()
    assert not psutil.wait_procs([process], timeout=30)[1] and not directory.exists()


@pytest.mark.parametrize(
    ("script", "message"),
    [("echo no such model; exit 3", r"exited; .*no such model \| exit status 3"), ("sleep 60", "timeout_s=1")],
)
@pytest.mark.slow
def test_failing_command_is_reported(make_simulator, mock_command, forest, script, message):
    Path(mock_command).write_text(f"#!/bin/sh\n{script}\n")
    simulator = make_simulator(mock_command, timeout_s=1)
    with pytest.raises(SkysweepError, match=message):
        for _ in range(3):
            reset_and_wait(simulator, draw_layout(forest, 0))


@pytest.mark.parametrize(("command", "message"), [((), "is missing"), ("/absent/arducopter", "expected an executable")])
def test_missing_command_is_rejected(make_simulator, command, message):
    with pytest.raises(SkysweepError, match=f"ardupilot.command: {message}"):
        make_simulator(command)


@pytest.mark.slow
def test_sweep_trains_on_pooled_worlds_and_stored_run_is_evaluated(skysweep, mock_command):
    sizes = "stop.env_steps=32", "ppo.batch=16", "ppo.minibatch=16", "scenario.max_steps=4", "compute.threads=1"
    pool = "simulator=ardupilot", f"ardupilot.command={mock_command}", "ardupilot.worlds=2"
    done = skysweep("train", "forest", *sizes, *pool, "evaluation.episodes=2", "evaluation.candidates=1", "--json")
    assert done.returncode == 0, done.stderr
    run = json.loads(done.stdout)
    assert run["evaluation"]["outcomes"]["timeout"] == 1
    done = skysweep("evaluate", run["run_id"], "--episodes", 3, "--simulator", "ardupilot", "--json")
    assert json.loads(done.stdout)["outcomes"]["timeout"] == 1, done.stderr


def test_rotors_are_matched_to_outputs_in_any_order():
    vehicle = load_vehicle("arducopter")
    airframe = match_airframe(vehicle.model_copy(update={"rotors": vehicle.rotors[::-1]}))
    assert airframe.outputs == (3, 2, 1, 0) and airframe.parameters["FRAME_TYPE"] == 1
    reversed_rotors = tuple(rotor.model_copy(update={"clockwise": not rotor.clockwise}) for rotor in vehicle.rotors)
    assert match_airframe(vehicle.model_copy(update={"rotors": reversed_rotors})).parameters["FRAME_TYPE"] == 3
    assert match_airframe(load_vehicle("airsim")).vehicle.name == "arducopter"
    with pytest.raises(SkysweepError, match="match no ArduCopter frame"):
        match_airframe(vehicle.model_copy(update={"rotors": (*vehicle.rotors, vehicle.rotors[0])}))


if ARDUCOPTER := os.environ.get("SKYSWEEP_ARDUCOPTER"):

    @pytest.mark.slow
    def test_arducopter_tracks_velocity_attitude_and_rates_across_resets(make_simulator, forest):
        simulator, hover = make_simulator(ARDUCOPTER), load_vehicle("arducopter").hover_thrust
        cases = (
            (ControlMode.VELOCITY, (3, -1, 1, math.nan), slice(0, 3), (3, -1, 1)),
            (ControlMode.ATTITUDE, (0.3, -0.2, math.nan, hover), slice(3, 5), (0.3, -0.2)),
            (ControlMode.BODY_RATE, (0.1, 0.15, 0, hover), slice(6, 8), (0.1, 0.15)),
        )
        for seed, (mode, setpoint, columns, expected) in enumerate(cases):
            reset_and_wait(simulator, layout := draw_layout(forest, seed))
            np.testing.assert_allclose(simulator.read().position[0], layout.starts)
            for _ in range(14):
                simulator.control(np.array([mode]), np.array([[setpoint]], float), FLYING)
                simulator.read()
            np.testing.assert_allclose(simulator.read().motion[0, 0, columns], expected, rtol=0.15)
        assert simulator.read().metrics["restarts"] == 0
