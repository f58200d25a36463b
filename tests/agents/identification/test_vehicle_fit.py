import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from skysweep.agents.identification.flight_log import resample_log
from skysweep.agents.identification.readers import read_log
from skysweep.agents.identification.vehicle_fit import fit_vehicle
from skysweep.cluster.cli.commands.vehicle import command
from skysweep.core.errors import SkysweepError
from skysweep.envs.config.control_mode import ControlMode
from skysweep.envs.config.vehicle_config import load_vehicle
from skysweep.envs.dynamics import columns as col
from skysweep.envs.dynamics.fleet import Fleet
from skysweep.envs.layouts.layout import Layout

STATE_NAMES = ["vx", "vy", "vz", "roll", "pitch", "yaw", "p", "q", "r", "fx", "fy", "fz"]
MOTOR_NAMES, VELOCITY_NAMES = [f"motor_{index}" for index in range(4)], ["cmd_vx", "cmd_vy", "cmd_vz"]
NED = np.array([1, 1, -1.0])
AIRFRAME = {
    "max_thrust_n": 12.0,
    "thrust_expo": 0.4,
    "motor_lag_s": 0.05,
    "inertia_kgm2.0": 0.014,
    "inertia_kgm2.1": 0.019,
    "inertia_kgm2.2": 0.03,
    "torque_per_thrust_m": 0.03,
    "linear_drag.0": 0.3,
    "linear_drag.1": 0.4,
    "quadratic_drag.2": 0.1,
}
RESPONSE = {
    "controller.max_acceleration_mps2.0": 3.5,
    "controller.max_acceleration_mps2.1": 1.8,
    "controller.max_jerk_mps3.0": 8.0,
    "controller.max_climb_mps.1": 1.1,
    "controller.velocity_gain.0": 2.5,
    "controller.attitude_gain": 5.0,
}


def simulate_log(changes, duration_s=30, speed_mps=(4, 4, 2), seed=0):
    """Return a 100 Hz table of random velocity steps, with sensor noise. A rotor's command follows from its lag."""
    vehicle, rng = load_vehicle("generic").changed(changes), np.random.default_rng(seed)
    fleet, rows, decay = Fleet(1, 1, 0.01, [vehicle]), [], np.exp(-0.01 / vehicle.motor_lag_s)
    fleet.reset(0, Layout(np.zeros((1, 3)), np.zeros((0, 0)), np.zeros(3)))
    fleet.state[..., col.MOTORS :] = vehicle.hover_command
    setpoints = rng.uniform(-1, 1, (duration_s * 2 // 3, 4)) * (*speed_mps, speed_mps[0] / 2)
    for step, setpoint in enumerate(setpoints.repeat(150, axis=0)):
        before = fleet.state[0, 0].copy()
        fleet.control([ControlMode.VELOCITY], setpoint[None, None], np.ones((1, 1), bool))
        motors = (fleet.state[0, 0, col.MOTORS :] - decay * before[col.MOTORS :]) / (1 - decay)
        rows.append([step / 100, *before[3:6] * NED, *before[6:15], *motors, *setpoint[:3] * NED])
    table = pd.DataFrame(rows, columns=["t", *STATE_NAMES, *MOTOR_NAMES, *VELOCITY_NAMES])
    table[STATE_NAMES] += rng.normal(0, np.repeat([0.01, 0.002, 0.005, 0.05], 3), (len(table), 12))
    return table


def get_values(vehicle, keys):
    flat = pd.json_normalize(vehicle.model_dump()).iloc[0]
    return {key: flat[key] if key in flat else flat[key[:-2]][int(key[-1])] for key in keys}


def write_csv(directory, table, **options):
    table.to_csv(path := directory / "flight.csv", index=False, **options)
    return path


@pytest.fixture(scope="module")
def motor_log():
    agile = {"controller.max_acceleration_mps2": (8, 6), "controller.max_jerk_mps3": (40, 30)}
    return simulate_log(AIRFRAME | agile | {"controller.max_climb_mps": (9, 9)}, speed_mps=(6, 6, 4))


def test_airframe_and_rotor_order_are_recovered_within_5_percent(motor_log, tmp_path):
    order = [2, 0, 3, 1]
    table = motor_log.drop(columns=VELOCITY_NAMES)
    table[MOTOR_NAMES] = table[MOTOR_NAMES].to_numpy()[:, order]
    fit = fit_vehicle([write_csv(tmp_path, table)], mass_kg=1.5)
    assert get_values(fit.vehicle, AIRFRAME) == pytest.approx(AIRFRAME, rel=0.05)
    assert AIRFRAME.keys() <= fit.standard_errors.keys()
    expected = load_vehicle("generic").changed(AIRFRAME).compute_effectiveness()[:, order]
    assert fit.vehicle.compute_effectiveness() == pytest.approx(expected, rel=0.05)


@pytest.mark.slow
def test_closed_loop_response_is_recovered_within_5_percent(tmp_path):
    table = simulate_log(RESPONSE | {"action_delay_s": 0.1}, duration_s=45).drop(columns=MOTOR_NAMES)
    fit = fit_vehicle([write_csv(tmp_path, table)])
    assert get_values(fit.vehicle, RESPONSE) == pytest.approx(RESPONSE, rel=0.05)
    assert fit.vehicle.action_delay_s == pytest.approx(0.1, abs=0.02)
    assert not {"max_thrust_n", "controller.max_climb_mps.0"} & fit.standard_errors.keys()
    assert all(comparison.compute_errors(held_out=True)[0] < 0.06 for comparison in fit.comparisons)


def test_command_names_what_a_hover_cannot_identify(tmp_path):
    table = simulate_log(AIRFRAME, duration_s=12, speed_mps=(0, 0, 0)).drop(columns=VELOCITY_NAMES)
    arguments = ["fit", str(write_csv(tmp_path, table)), "--output", str(tmp_path / "quad.yaml")]
    summary = json.loads(CliRunner().invoke(command, [*arguments, "--json"]).stdout)
    assert {"mass_kg", *AIRFRAME} - {"max_thrust_n"} <= {*summary["not_identified"]}
    hover_command = load_vehicle(tmp_path / "quad.yaml").hover_command
    assert hover_command == pytest.approx(table["motor_0"].mean(), rel=0.01)
    assert "motor_lag_s: 0.03  # not identified" in (tmp_path / "quad.yaml").read_text()
    assert (tmp_path / "quad.png").read_bytes().startswith(b"\x89PNG")
    assert "exists already" in str(CliRunner().invoke(command, arguments).exception)


def test_ground_time_and_logging_gaps_are_excluded(motor_log, tmp_path):
    table = motor_log.copy()
    table.loc[:299, [*STATE_NAMES, *MOTOR_NAMES]] = [0] * 11 + [-9.81] + [0.1] * 4
    recording = resample_log(read_log(write_csv(tmp_path, table.drop(range(1500, 1700)))))
    is_used = np.interp([2, 3.5, 5, 14, 16, 17.5, 19], recording.time_s, recording.is_fitted)
    assert is_used.tolist() == [0, 0, 1, 1, 0, 0, 1]


def test_spreadsheet_csv_reads_like_a_plain_one(motor_log, tmp_path):
    table = motor_log[:600]
    expected = read_log(write_csv(tmp_path, table))
    saved = table.rename(columns=str.upper).assign(note="fine")
    log = read_log(write_csv(tmp_path, saved, sep=";", encoding="utf-8-sig", lineterminator="\r\n"))
    assert (log.motors.values == expected.motors.values).all()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table.drop(columns="t"), "time column `t`"),
        (lambda table: table.drop(columns="vy"), "has no velocity"),
        (lambda table: table.drop(columns=MOTOR_NAMES + VELOCITY_NAMES), "neither motor commands nor setpoints"),
        (lambda table: table.assign(motor_0=1500), r"values in 0\.\.1"),
        (lambda table: table.assign(roll=20), "in radians"),
        (lambda table: table.assign(vx="1,5"), "data row 1, column `vx`"),
        (lambda table: table.assign(t=table.t * 1e6), "times in seconds"),
        (lambda table: table[:100], "overlap for 0.99 s"),
    ],
)
def test_bad_csv_is_rejected_with_its_cause(motor_log, tmp_path, edit, message):
    with pytest.raises(SkysweepError, match=message):
        fit_vehicle([write_csv(tmp_path, edit(motor_log[:600]))])


@pytest.mark.parametrize("name", ["flight.ulg", "flight.bin", "flight.log", "flight.txt"])
def test_file_that_is_no_log_is_rejected(tmp_path, name):
    (tmp_path / name).write_text("This is not a flight log.\n" * 9)
    with pytest.raises(SkysweepError, match=name):
        fit_vehicle([tmp_path / name])


@pytest.mark.parametrize("command_scale", [(1, 1, 1), (100, 100, -100)])
def test_ardupilot_log_is_read_in_si_units(motor_log, tmp_path, command_scale):
    table = motor_log[:900]
    messages = {
        "ATT": ("Roll,Pitch,Yaw", np.degrees(table[["roll", "pitch", "yaw"]].to_numpy())),
        "XKF1": ("VN,VE,VD", table[["vx", "vy", "vz"]].to_numpy()),
        "IMU": ("GyrX,GyrY,GyrZ,AccX,AccY,AccZ", table[STATE_NAMES[6:]].to_numpy()),
        "RCOU": ("C1,C2,C3,C4", 1000 + 1000 * table[MOTOR_NAMES].to_numpy()),
        "GUIP": ("vX,vY,vZ", table[VELOCITY_NAMES].to_numpy() * command_scale),
    }
    lines = ["FMT, 128, 89, FMT, BBnNZ, Type,Length,Name,Format,Columns"]
    for index, (name, (columns, values)) in enumerate(messages.items()):
        lines.append(f"FMT, {index + 1}, 50, {name}, Q{'f' * values.shape[1]}, TimeUS,{columns}")
    for row in range(len(table)):
        lines += [", ".join(map(str, [name, row * 10_000, *values[row]])) for name, (_, values) in messages.items()]
    (tmp_path / "flight.log").write_text("\n".join([*lines, ""]))
    log, expected = read_log(tmp_path / "flight.log"), read_log(write_csv(tmp_path, table))
    for name in ("attitude", "velocity", "rates", "specific_force", "motors"):
        assert getattr(log, name).values == pytest.approx(getattr(expected, name).values, abs=1e-6)
    assert log.setpoints[ControlMode.VELOCITY].values == pytest.approx(table[VELOCITY_NAMES].to_numpy())


@pytest.mark.slow
def test_px4_log_explains_95_percent_of_vertical_acceleration(shared):
    fit = fit_vehicle([shared / "logs/arpl_px4_log63_trimmed.ulg"], mass_kg=3.35)
    assert all(fit.comparisons[2].compute_errors(held_out)[1] >= 0.95 for held_out in (False, True))
    assert fit.vehicle.motor_lag_s == pytest.approx(0.06, abs=0.015)


@pytest.mark.slow
def test_crazyflie_fit_predicts_another_flight(shared):
    logs = sorted((shared / "logs").glob("nanobench_*.csv"))
    fit = fit_vehicle(logs[:1], logs[1:])
    assert all(comparison.compute_errors(held_out=True)[0] < 0.3 for comparison in fit.comparisons[:3])
    expected = np.sign(load_vehicle("crazyflie").compute_effectiveness())
    assert (np.sign(fit.vehicle.compute_effectiveness()) == expected).all()
