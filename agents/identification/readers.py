"""Reading PX4 ULog files, ArduPilot dataflash logs and CSV files."""

import contextlib
import csv
import io
import re
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from ...core.errors import SkysweepError
from ...core.extras import require_extra
from ...envs.config.control_mode import ControlMode
from ...envs.config.vehicle_config import GRAVITY, MAX_ROTORS, RotorConfig
from .flight_log import FlightLog, Signal

with require_extra("autopilot"):
    from pymavlink import DFReader
    from pyulog import ULog
    from pyulog.exceptions import ULogException

Table = Mapping[str, Any]  # equally long columns by name; "t" is the time in seconds

_Z_UP_TO_Z_DOWN = np.array([1, -1, -1.0])
_ARDUPILOT_MESSAGES = {"ATT", "IMU", "XKF1", "NKF1", "SIM2", "RCOU", "GUIP"}
_ARDUPILOT_MOTOR_FUNCTIONS = (*range(33, 41), *range(82, 86))  # values of SERVOn_FUNCTION for motors 1 to 12


def read_log(path: Path) -> FlightLog:
    """Read a log in the format that its suffix names."""
    readers = {".ulg": _read_ulog, ".bin": _read_dataflash, ".log": _read_dataflash, ".csv": _read_csv}
    if (reader := readers.get(path.suffix.lower())) is None:
        raise SkysweepError(f"{path}: expected a PX4 log (.ulg), an ArduPilot log (.bin or .log) or a .csv file")
    if not path.stat().st_size:
        raise SkysweepError(f"{path}: is empty")
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # both log libraries print each corrupt record
            return reader(path)
    except (TypeError, ValueError, KeyError, IndexError, struct.error, csv.Error, ULogException) as error:
        raise SkysweepError(f"{path}: is not a readable {path.suffix} log ({error})") from None


def _select_signal(
    table: Table | None, names: Sequence[str], scale: Any = 1.0, keep_nan: bool = False
) -> Signal | None:
    if table is None or not names or any(name not in table for name in names):
        return None
    values = np.column_stack([np.asarray(table[name], float) for name in names]) * scale
    return Signal.from_samples(table["t"], values, keep_nan)


def _convert_euler(angles: Signal | None) -> Signal | None:
    """Turn roll, pitch and yaw into quaternions."""
    return angles and Signal(angles.time_s, Rotation.from_euler("xyz", angles.values).as_quat())


def _normalise_pwm(pwm: Signal | None, low: float, high: float) -> Signal | None:
    return pwm and Signal(pwm.time_s, np.clip((pwm.values - low) / (high - low), 0, 1))


def _collect_setpoints(*signals: Signal | None) -> dict[ControlMode, Signal]:
    return {mode: signal for mode, signal in zip(ControlMode, signals, strict=False) if signal}


def _select_fastest(*signals: Signal | None) -> Signal | None:
    return min(filter(None, signals), key=lambda signal: signal.period_s, default=None)


def _index_names(name: str, indices: Sequence[int] = range(3)) -> list[str]:
    return [f"{name}[{index}]" for index in indices]


def _read_ulog(path: Path) -> FlightLog:
    with path.open("rb") as file:
        ulog = ULog(file)
    topics = {one.name: one.data | {"t": one.data["timestamp"] / 1e6} for one in ulog.data_list if one.multi_id == 0}
    parameters, imu = ulog.initial_parameters, topics.get("sensor_combined")
    rotors = tuple(
        RotorConfig(
            at=(parameters[f"CA_ROTOR{index}_PX"], parameters[f"CA_ROTOR{index}_PY"]),
            clockwise=parameters[f"CA_ROTOR{index}_KM"] < 0,
        )
        for index in range(parameters.get("CA_ROTOR_COUNT", 0))
    )
    indices = range(len(rotors) or 4)
    motors = (
        _select_signal(topics.get("actuator_motors_mux"), _index_names("control", indices))
        or _select_signal(topics.get("actuator_motors"), _index_names("control", indices))
        or _normalise_pwm(_select_signal(topics.get("actuator_outputs"), _index_names("output", indices)), 1000, 2000)
    )
    if tilt := _select_signal(topics.get("vehicle_attitude_setpoint"), _index_names("q_d", (1, 2, 3, 0))):
        tilt = Signal(tilt.time_s, Rotation.from_quat(tilt.values).as_euler("xyz")[:, :2])
    setpoints = _collect_setpoints(
        _select_signal(topics.get("trajectory_setpoint"), _index_names("velocity"), keep_nan=True)
        or _select_signal(topics.get("vehicle_local_position_setpoint"), ("vx", "vy", "vz"), keep_nan=True),
        tilt,
        _select_signal(topics.get("vehicle_rates_setpoint"), ("roll", "pitch", "yaw")),
    )
    return FlightLog(
        str(path),
        attitude=_select_signal(topics.get("vehicle_attitude"), _index_names("q", (1, 2, 3, 0))),
        velocity=_select_signal(topics.get("vehicle_local_position"), ("vx", "vy", "vz")),
        rates=_select_fastest(
            _select_signal(topics.get("vehicle_angular_velocity"), _index_names("xyz")),
            _select_signal(imu, _index_names("gyro_rad")),
        ),
        specific_force=_select_fastest(
            _select_signal(topics.get("vehicle_acceleration"), _index_names("xyz")),
            _select_signal(imu, _index_names("accelerometer_m_s2")),
        ),
        motors=motors,
        setpoints=setpoints,
        rotors=rotors or None,
    )


def _read_dataflash(path: Path) -> FlightLog:
    reader_class = DFReader.DFReader_binary if path.suffix.lower() == ".bin" else DFReader.DFReader_text
    with path.open("rb") as file:
        if reader_class is DFReader.DFReader_binary and (start := file.read(2)) != b"\xa3\x95":
            raise ValueError(f"expected the first bytes a395, got {start.hex()}")  # pymavlink would list every byte
    rows = defaultdict(list)
    with contextlib.closing(reader_class(str(path))) as reader:
        while message := reader.recv_match(type={*_ARDUPILOT_MESSAGES, "PARM"}):
            row = message.to_dict()
            if not (row.get("I") or row.get("C")):  # the first IMU and the first filter core
                rows[message.get_type()].append(row)
    parameters = {row["Name"]: row["Value"] for row in rows.pop("PARM", [])}
    tables: dict[str, Any] = {name: pd.DataFrame(group).eval("t = TimeUS / 1e6") for name, group in rows.items()}
    channels = {parameters.get(f"SERVO{number}_FUNCTION"): f"C{number}" for number in range(1, 15)}
    motor_channels = [channels[function] for function in _ARDUPILOT_MOTOR_FUNCTIONS if function in channels]
    pwm = _select_signal(tables.get("RCOU"), motor_channels or ("C1", "C2", "C3", "C4"))
    velocities = (_select_signal(tables.get(name), ("VN", "VE", "VD")) for name in ("XKF1", "NKF1", "SIM2"))
    velocity = next(filter(None, velocities), None)
    return FlightLog(
        str(path),
        attitude=_convert_euler(_select_signal(tables.get("ATT"), ("Roll", "Pitch", "Yaw"), np.pi / 180)),
        velocity=velocity,
        rates=_select_signal(tables.get("IMU"), ("GyrX", "GyrY", "GyrZ")),
        specific_force=_select_signal(tables.get("IMU"), ("AccX", "AccY", "AccZ")),
        motors=_normalise_pwm(pwm, parameters.get("MOT_PWM_MIN") or 1000, parameters.get("MOT_PWM_MAX") or 2000),
        setpoints=_collect_setpoints(velocity and _select_guided_velocity(tables.get("GUIP"), velocity)),
        preset="arducopter",
    )


def _select_guided_velocity(table: Any, velocity: Signal) -> Signal | None:
    """Return GUIDED mode's velocity commands. Releases log them in cm/s or m/s, and with z up or down."""
    if not (command := _select_signal(table, ("vX", "vY", "vZ"))) or not command.values.any():
        return None
    response = velocity.interpolate(command.time_s + 0.5)
    scale = 0.01 if np.linalg.norm(command.values) > 20 * np.linalg.norm(response) else 1.0
    down_sign = -1 if command.values[:, 2] @ response[:, 2] < 0 else 1
    return Signal(command.time_s, command.values * scale * (1, 1, down_sign))


def _read_csv(path: Path) -> FlightLog:
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", dtype=str, skipinitialspace=True)
    table = table.rename(columns=lambda name: name.strip().lower()).dropna(how="all")
    if "t" not in table:
        raise SkysweepError(f"{path}: expected a header line with the time column `t`, got {', '.join(table)[:80]!r}")
    columns = _NumericColumns(path, table)
    if "motor_motor_m1" in table:
        return _convert_crazyflie_table(path, columns)
    numbered = {int(match[1]): name for name in table if (match := re.fullmatch(r"motor_?(\d+)", name))}
    motors = _select_signal(columns, [numbered[number] for number in sorted(numbered)])
    if motors and not (4 <= len(numbered) <= MAX_ROTORS and abs(motors.values - 0.5).max() <= 0.55):
        raise SkysweepError(
            f"{path}: expected 4 to {MAX_ROTORS} motor columns with values in 0..1, got {len(numbered)} with values in "
            f"{motors.values.min():g}..{motors.values.max():g}"
        )
    if (angles := _select_signal(columns, ("roll", "pitch", "yaw"))) and abs(angles.values[:, :2]).max() > 3.2:
        raise SkysweepError(f"{path}: expected roll and pitch in radians, got {abs(angles.values[:, :2]).max():g}")
    setpoint_names = ("cmd_vx", "cmd_vy", "cmd_vz"), ("cmd_roll", "cmd_pitch"), ("cmd_p", "cmd_q", "cmd_r")
    return FlightLog(
        str(path),
        attitude=_select_signal(columns, ("qx", "qy", "qz", "qw")) or _convert_euler(angles),
        velocity=_select_signal(columns, ("vx", "vy", "vz")),
        rates=_select_signal(columns, ("p", "q", "r")),
        specific_force=_select_signal(columns, ("fx", "fy", "fz")),
        motors=motors,
        setpoints=_collect_setpoints(*(_select_signal(columns, names, keep_nan=True) for names in setpoint_names)),
    )


def _convert_crazyflie_table(path: Path, table: Table) -> FlightLog:
    """Read Crazyflie log variables merged with motion capture, as in NanoBench: z up, accelerations in g."""
    return FlightLog(
        str(path),
        attitude=_select_signal(table, ("qx", "qy", "qz", "qw"), (*_Z_UP_TO_Z_DOWN, 1)),
        velocity=_select_signal(table, ("vx", "vy", "vz"), _Z_UP_TO_Z_DOWN),
        rates=_select_signal(table, [f"imu_gyro_{axis}" for axis in "xyz"], _Z_UP_TO_Z_DOWN),
        specific_force=_select_signal(table, [f"imu_acc_{axis}" for axis in "xyz"], GRAVITY * _Z_UP_TO_Z_DOWN),
        motors=_select_signal(table, [f"motor_motor_m{number}" for number in range(1, 5)], 1 / 65535),
        preset="crazyflie",
    )


class _NumericColumns(dict[str, Any]):
    """Converts a column of text when it is read, so that unused columns may hold anything."""

    def __init__(self, path: Path, table: pd.DataFrame) -> None:
        super().__init__(table.items())
        self._path = path

    def __getitem__(self, name: str) -> Any:
        text = super().__getitem__(name).str.strip().replace("", None)
        numbers = pd.to_numeric(text, errors="coerce")
        for row, value in text[numbers.isna() & text.notna()].items():
            raise SkysweepError(
                f"{self._path}: data row {row + 1}, column `{name}`: expected a number with a decimal point, "
                f"got {value!r}"
            )
        return numbers
