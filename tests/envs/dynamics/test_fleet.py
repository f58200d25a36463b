import itertools
from dataclasses import replace

import numpy as np
import pytest

from skysweep.core.arrays import Backend, to_numpy
from skysweep.envs.config.control_mode import ControlMode
from skysweep.envs.config.scene_config import Site, WindConfig
from skysweep.envs.config.vehicle_config import GRAVITY, VehicleRandomisationConfig, load_vehicle
from skysweep.envs.dynamics import columns as col
from skysweep.envs.dynamics import controller, stages
from skysweep.envs.dynamics.fleet import Fleet
from skysweep.envs.dynamics.rotation import compute_axes, convert_to_euler, convert_to_quaternion
from skysweep.envs.geometry.transforms import to_world
from skysweep.envs.layouts.layout_builder import furnish

PRESETS = ("airsim", "arducopter", "crazyflie", "racer")
SITE = Site(bounds={"north": (-99, 99), "east": (-99, 99), "altitude": (0, 99)})
NED = np.array([1, 1, -1.0])
HEXACOPTER_ROTORS = [
    {"at": (0.25 * np.cos(i * np.pi / 3), 0.25 * np.sin(i * np.pi / 3)), "clockwise": i % 2 == 0} for i in range(6)
]
HEXACOPTER = load_vehicle("generic").changed({"rotors": HEXACOPTER_ROTORS})
VEHICLES = pytest.mark.parametrize("vehicle", [*map(load_vehicle, PRESETS), HEXACOPTER], ids=[*PRESETS, "hexacopter"])


def make_layout(site=SITE, seed=0, uav_count=1, **fields):
    return replace(furnish(site, np.random.default_rng(seed), np.zeros((uav_count, 3))), **fields)


def make_fleet(vehicle, step_s=0.02, layout=None, wind=None):
    fleet = Fleet(1, 1, step_s, [load_vehicle(vehicle) if isinstance(vehicle, str) else vehicle], wind)
    fleet.reset(0, layout or make_layout())
    return fleet


def apply_setpoint(fleet, mode, setpoint, step_count=1):
    """Return the first UAV's state after each step."""
    states = []
    for _ in range(step_count):
        fleet.control([mode], np.array([[setpoint]], float), np.ones((1, 1), bool))
        states.append(fleet.state[0, 0].copy())
    return np.array(states)


def compute_trace_rmse(path):
    """Return the `airsim` preset's horizontal and vertical velocity RMSE, open loop on a trace's commands."""
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    fleet, errors, previous = make_fleet("airsim"), [], None
    for row, next_row in itertools.pairwise(rows):
        if len(row) == 16:
            setpoint = [*row[1:4] * NED, np.nan if "yawhold" in path.name else 0]
        elif previous != (previous := [*row[1:4], row[16]]):  # AirSim rotates a body-frame command once
            setpoint = [*to_world(row[1:4] * NED, fleet.state[0, 0, col.YAW]), np.radians(row[16])]
        fleet.step_s = next_row[0] - row[0]
        errors.append(apply_setpoint(fleet, ControlMode.VELOCITY, setpoint)[0, 3:6] * NED - next_row[7:10])
    north, east, down = np.sqrt(np.mean(np.square(errors), axis=0))
    return np.hypot(north, east), down


def test_airsim_preset_follows_every_airsim_trace(shared):
    errors = np.array([compute_trace_rmse(path) for path in (shared / "airsim/flight").glob("*.csv")])
    assert len(errors) >= 17
    assert errors.max() < 0.1


@VEHICLES
def test_hover_is_an_equilibrium_in_every_mode(vehicle):
    hover = (0, 0, 0, vehicle.hover_thrust)
    setpoints = (0, 0, 0, np.nan), hover, hover, [vehicle.hover_command] * len(vehicle.rotors)
    for mode, setpoint in zip(ControlMode, setpoints, strict=True):
        state = apply_setpoint(make_fleet(vehicle, 0.5), mode, setpoint, 4)[-1]
        assert state[: col.SENSED_COLUMNS] == pytest.approx([0] * 14 + [-GRAVITY], abs=1e-6)


@VEHICLES
def test_controller_tracks_each_level(vehicle):
    state = apply_setpoint(make_fleet(vehicle, 0.5), ControlMode.VELOCITY, (2, -1, 1, 0.5), 20)[-1]
    assert state[[3, 4, 5, col.RATES + 2]] == pytest.approx([2, -1, 1, 0.5], abs=0.08)
    turned = make_fleet(vehicle, 0.5, make_layout(headings=np.array([2.0])))
    state = apply_setpoint(turned, ControlMode.ATTITUDE, (0.2, -0.3, np.nan, vehicle.hover_thrust), 12)[-1]
    assert state[col.ROLL : col.RATES] == pytest.approx([0.2, -0.3, 2], abs=0.01)
    state = apply_setpoint(make_fleet(vehicle, 0.5), ControlMode.BODY_RATE, (0.4, -0.3, 0.2, 0.5), 6)[-1]
    assert state[col.RATES : col.FORCE] == pytest.approx([0.4, -0.3, 0.2], abs=0.02)


def test_autopilot_randomisation_spans_the_step_responses_of_three_presets():
    site = SITE.changed({"randomise.vehicle.autopilot": 0.5})
    fleet = Fleet(1, 200, 1.0)
    fleet.reset(0, make_layout(site, uav_count=200))
    fleet.fly(np.tile([4.0, 0, 0], (1, 200, 1)), np.ones((1, 200), bool))
    speeds = fleet.state[0, :, col.VELOCITY]
    slowest, default, fastest = (
        apply_setpoint(make_fleet(name, 1.0), ControlMode.VELOCITY, (4, 0, 0, np.nan))[0, col.VELOCITY]
        for name in ("arducopter", "airsim", "generic")
    )
    assert np.mean(speeds == default) == pytest.approx(0.5, abs=0.1)
    assert (speeds.min(), speeds.max()) == pytest.approx((slowest, fastest), rel=0.15)


def test_arducopter_preset_has_the_measured_step_response():
    speed = apply_setpoint(make_fleet("arducopter"), ControlMode.VELOCITY, (2.2, 0, 0, 0), 75)[:, col.VELOCITY]
    measured = [0.29, 0.97, 1.75, 2.16, 2.28]  # ArduCopter 4.7.3 in simulation, on this airframe
    assert np.interp([25, 37.5, 50, 62.5, 75], range(1, 76), speed) == pytest.approx(measured, abs=0.2)


def test_euler_angles_round_trip_including_gimbal_lock():
    angles = np.random.default_rng(0).uniform(-1, 1, (200, 3)) * (np.pi, np.pi / 2, np.pi)
    angles[:50, 1] = np.sign(angles[:50, 1]) * np.pi / 2
    for roll, pitch, yaw in angles:
        attitude = convert_to_quaternion(roll, pitch, yaw)
        restored = convert_to_quaternion(*convert_to_euler(attitude))
        assert np.array(compute_axes(restored)) == pytest.approx(np.array(compute_axes(attitude)), abs=1e-9)


@pytest.mark.parametrize("delay_s", [0.01, 0.02, 0.05, 0.25])
def test_delays_shift_the_flight_by_their_duration(delay_s):
    racer, shift = load_vehicle("racer"), round(delay_s / 0.01)
    commands = np.random.default_rng(0).uniform((-5, -5, -1, 0.2), (5, 5, 1, 0.9), (20, 4))

    def record(vehicle, step_s):
        fleet, states, sensed = make_fleet(vehicle, step_s), [], []
        for setpoint in commands.repeat(round(0.02 / step_s), axis=0):
            states.append(apply_setpoint(fleet, ControlMode.BODY_RATE, setpoint)[0, : col.SENSED_COLUMNS])
            sensed.append(fleet.sensed[0, 0].copy())
        return np.array(states), np.array(sensed)

    undelayed, sensed = record(racer, 0.01)
    assert (sensed == undelayed).all()
    initial = make_fleet(racer).sensed[0]
    expected = np.vstack([initial.repeat(shift, axis=0), undelayed])[1:40:2]
    assert record(racer.changed({"action_delay_s": delay_s}), 0.02)[0] == pytest.approx(expected, abs=1e-6)
    assert record(racer.changed({"sensor_delay_s": delay_s}), 0.02)[1] == pytest.approx(expected, abs=1e-6)


def test_wind_is_equivalent_to_airspeed():
    site = SITE.changed({"wind": {"speed_mps": 6, "from_deg": 90}})
    setpoint = 0.1, 0.2, 0.3, 0.6
    in_wind = apply_setpoint(make_fleet("airsim", 0.5, make_layout(site)), ControlMode.ATTITUDE, setpoint, 4)[-1]
    moving = make_fleet("airsim", 0.5, make_layout(velocities=np.array([[0, 6.0, 0]])))
    in_calm = apply_setpoint(moving, ControlMode.ATTITUDE, setpoint, 4)[-1]
    assert in_wind[:6] == pytest.approx(in_calm[:6] - [0, 12, 0, 0, 6, 0], abs=1e-9)


def test_turbulence_has_the_configured_deviation_and_correlation_time():
    fleet = make_fleet("airsim", 0.1, wind=WindConfig(turbulence_mps=2, turbulence_time_s=0.2))
    samples = apply_setpoint(fleet, ControlMode.VELOCITY, (0, 0, 0, 0), 3000)[:, col.TURBULENCE : col.TURBULENCE + 3]
    assert samples.std(axis=0) == pytest.approx(2, rel=0.08)
    assert (samples[2:] * samples[:-2]).mean() / samples.var() == pytest.approx(np.exp(-1), abs=0.05)
    assert np.corrcoef(samples.T) == pytest.approx(np.eye(3), abs=0.1)


def test_each_gust_interval_has_one_gust_within_the_configured_peak():
    drag_probe = load_vehicle("racer").changed({"linear_drag": (1e-4, 1e-4, 0)})  # so weak that it measures the wind
    fleet = make_fleet(drag_probe, 0.1, wind=WindConfig(gust_mps=4))
    force = apply_setpoint(fleet, ControlMode.ATTITUDE, (0, 0, 0, drag_probe.hover_thrust), 500)[:, 12:14]
    speed = (np.hypot(*force.T) * drag_probe.mass_kg / 1e-4).reshape(10, 50)
    assert (abs(speed.max(axis=1) - 3) < 1.02).all()
    assert (abs((speed > 0.02).sum(axis=1) - 19) <= 2).all()


@pytest.mark.parametrize("field", sorted(VehicleRandomisationConfig.model_fields.keys() - {"autopilot"}))
def test_each_randomised_parameter_changes_the_flight_but_not_the_scene(field):
    site = SITE.changed({f"randomise.vehicle.{field}": 0.25})
    rngs = np.random.default_rng(1), np.random.default_rng(1)
    layouts = [furnish(one, rng, np.zeros((1, 3))) for one, rng in zip((SITE, site), rngs, strict=True)]
    vehicle = load_vehicle("arducopter").changed({"physics_step_s": 0.005})
    fleets = [make_fleet(vehicle, 0.25, layout) for layout in layouts]
    for fleet in fleets:
        apply_setpoint(fleet, ControlMode.VELOCITY, (3, 1, 1, 1), 4)
    assert abs(fleets[0].sensed - fleets[1].sensed).max() > 1e-4
    assert rngs[0].random() == rngs[1].random()


@pytest.mark.parametrize("device", [None, pytest.param("cpu", marks=pytest.mark.slow)])
def test_copying_episode_arrays_into_a_used_fleet_equals_a_reset(device):
    site = SITE.changed(
        {
            "wind": {"speed_mps": (0, 5), "gust_mps": 3, "turbulence_mps": 1},
            "randomise.vehicle": {"mass": 0.2, "action_delay_s": 0.25, "sensor_delay_s": 0.25},
        }
    )
    vehicles, backend = [load_vehicle("airsim"), HEXACOPTER, load_vehicle("airsim-fit")], Backend(device)
    staging, live = Fleet(1, 3, 0.1, vehicles, site.wind), Fleet(1, 3, 0.1, vehicles, site.wind, backend)
    velocities, flying = np.random.default_rng(0).uniform(-3, 3, (10, 1, 3, 3)), np.ones((1, 3), bool)
    live.reset(0, make_layout(site, 1, 3))
    for velocity in velocities:
        live.fly(backend.from_numpy(-velocity), backend.from_numpy(flying))
    staging.reset(0, make_layout(site, 2, 3, velocities=np.ones((3, 3)), tilts=np.full((3, 2), 0.2)))
    for target, source in zip(live.get_episode_arrays(), staging.get_episode_arrays(), strict=True):
        target[...] = backend.from_numpy(source)
    for velocity in velocities:
        staging.fly(velocity, flying)
        live.fly(backend.from_numpy(velocity), backend.from_numpy(flying))
        assert to_numpy(live.sensed) == pytest.approx(staging.sensed, abs=2e-3 if device else 0)


def test_step_on_the_meta_device_reads_no_values():
    backend = Backend("meta")
    fleet = Fleet(2, 1, 0.1, backend=backend)
    fleet.fly(backend.make_zeros((2, 1, 3)), backend.make_zeros((2, 1), bool), backend.make_zeros((2, 1)))
    assert fleet.state.device.type == "meta"


@pytest.mark.parametrize("vehicle", PRESETS)
def test_random_commands_keep_the_state_finite(vehicle):
    fleet, rng = Fleet(1, 4, 0.5, [load_vehicle(vehicle)] * 4), np.random.default_rng(0)
    fleet.reset(0, make_layout(uav_count=4))
    for setpoints in rng.uniform(-2, 2, (20, 1, 4, 4)).repeat(10, axis=0):
        fleet.control(list(ControlMode), setpoints, np.ones((1, 4), bool))
    assert np.isfinite(fleet.state).all()


def test_setpoints_of_the_wrong_shape_are_rejected():
    with pytest.raises(ValueError, match=r"expected setpoints of shape \(1, 1, 4\), got \(1, 1, 3\)"):
        apply_setpoint(make_fleet("racer"), ControlMode.BODY_RATE, (0, 0, 0))
    with pytest.raises(ValueError, match=r"expected setpoints of shape \(1, 1, 6\), got \(1, 1, 4\)"):
        apply_setpoint(make_fleet(HEXACOPTER), ControlMode.MOTOR, (0, 0, 0, 0))


def test_separate_stages_match_the_fleet():
    state, parameters, step_s = np.zeros(stages.STATE_COLUMNS), stages.get_airsim_parameters(), 0.0125
    state[col.FORCE + 2] = -GRAVITY
    controller.settle_hover(state, parameters)
    for _ in range(80):
        roll, pitch, throttle = stages.run_velocity_stage(state, parameters, (3.0, -2.0, 1.0), step_s)
        rates = *stages.run_attitude_stage(state, parameters, roll, pitch), -1.0
        stages.run_rate_stage(state, parameters, rates, throttle, (0.0, 0.0, 0.0), step_s)
    stages.run_motor_stage(state, parameters, np.array([0.9, 0.1, 0.5, 0.6]), (0.0, 0.0, 0.0), step_s)
    fleet = make_fleet("airsim", step_s)
    apply_setpoint(fleet, ControlMode.VELOCITY, (3, -2, 1, -1), 80)
    expected = apply_setpoint(fleet, ControlMode.MOTOR, (0.9, 0.1, 0.5, 0.6))[0]
    assert state[: col.FORCE] == pytest.approx(expected[: col.FORCE], abs=0.003)
