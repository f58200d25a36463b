"""`sim check`: tests the adapter's assumptions on a running AirSim, and reports what to change."""

import ipaddress
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ....core.arrays import FloatArray
from ....core.errors import SkysweepError
from ...config.control_mode import ControlMode
from ...config.vehicle_config import load_vehicle
from ...geometry.primitives import COLOUR, HALF, solid
from ...layouts.layout import Layout, draw_layout
from ...scene.scenario import Scenario
from ...scene.task_config import get_sensor_request
from ...simulator import ATTITUDE, BODY_RATES, SPECIFIC_FORCE, Imager, Sensors
from ..pooled.instance import InstanceError
from ..pooled.step_snapshot import Snapshot, StepCommand
from .client.api import AirSimClient
from .client.level_probe import format_origin
from .client.object_pool import LevelError
from .config import AirSimConfig
from .instances.address_lock import AddressLock
from .instances.command_dropout import CommandDropoutDetector
from .instances.lockstep_session import LockstepSession
from .protocol.settings_file import SettingsFile
from .settings_generator import DEFAULT_COLOUR_PX, PREFIX, require_supported

_SPEED_MPS, _REVERSAL_S, _YAW_RATE = 1.0, 3.0, math.radians(30)
_WALL_DISTANCE_M, _APPROACH_MPS, _MAX_CONTACT_ERROR_M = 4.0, 2.0, 0.8


@dataclass(frozen=True)
class CheckResult:
    topic: str
    verdict: Literal["ok", "change", "failed"]  # "change": it works, but a setting should be changed
    text: str
    steps_per_s: float | None = None


def check_server(address: str, scenario: Scenario, config: AirSimConfig, steps: int = 20) -> Iterator[CheckResult]:
    """Yield each check's result, and stop at a failure that prevents the rest. This resets the server's vehicles."""
    topic = "scenario"
    with ExitStack() as stack:
        try:
            require_supported(scenario, sensors := get_sensor_request(scenario, DEFAULT_COLOUR_PX))
            topic = "connection"
            client = stack.enter_context(AirSimClient(address, config.timeout_s))
            stack.enter_context(closing(AddressLock(address, config))).acquire()
            yield CheckResult(topic, "ok", f"{client.dialect.title} at {address}")
            topic = "settings"
            yield from _check_settings(client, sensors)
            topic = "set-up"
            stack.enter_context(suppress(InstanceError))
            session = stack.enter_context(closing(LockstepSession(client, config, scenario, sensors)))
            yield CheckResult(topic, "ok", f"the clock runs; flying {', '.join(session.uavs)}")
            topic, layout = "episode", draw_layout(scenario, 0)
            # The other checks run without obstacles, so that anything a UAV hits belongs to the level.
            bare = replace(layout, solids=layout.solids[: layout.targets], moving=0, velocities=None, tilts=None)
            boxes = {
                name: imager
                for name, imager in sensors.cameras.items()
                if imager.kind == "boxes" and 0 in (imager.agents or [0])
            }
            bare = _align_with_target(bare, *boxes.values()) if boxes else bare
            try:
                session.reset(layout)
                first = session.reset(bare)
            except LevelError as error:
                yield CheckResult("level", "failed", str(error))
                first = session.reset(bare := replace(bare, solids=layout.solids[:0]))
            yield CheckResult(
                topic, "ok", f"the UAVs hover at their starts, with airsim.origin={format_origin(session.origin)}"
            )
            yield from (CheckResult("level", "change", advice) for advice in session.advice)
            yield from _list_sensors(sensors)
            for name in boxes:
                yield from _check_target(first, name, layout.solids[0, COLOUR : COLOUR + 3])
            topic = "flight"
            flight, speed = _check_flight(session, client.settings, bare, first, steps)
            yield flight
            if flight.verdict != "failed":
                topic = "reset"
                yield _check_reset(first, session.reset(bare))
                topic, empty = "collisions", replace(bare, solids=layout.solids[:0], targets=0, headings=None)
                yield from _check_collisions(session, config, empty)
                topic = "commands"
                yield from _check_control_modes(session, empty)
            yield speed
        except SkysweepError as error:
            yield CheckResult(topic, "failed", str(error))


def _check_settings(client: AirSimClient, sensors: Sensors) -> Iterator[CheckResult]:
    settings, advice = client.settings, []
    try:
        is_private = ipaddress.ip_address(settings.LocalHostIp).is_loopback
    except ValueError:
        is_private = False
    if not is_private:
        advice.append(
            'AirSim accepts connections from the network without authentication; set "LocalHostIp": "127.0.0.1"'
        )
    if settings.clock_speed != settings.ClockSpeed:
        advice.append(f"ClockSpeed {settings.ClockSpeed:g} acts as {settings.clock_speed:g}; use an integer")
    elif settings.clock_speed <= 1:
        advice.append('the simulation runs no faster than real time; try "ClockSpeed": 5')
    if wind := _describe_wind(settings):
        advice.append(f"{wind} is added to scenario.wind; remove the key")
    has_cameras = all(any(name.startswith(PREFIX) for name in item.Cameras) for item in settings.vehicles.values())
    if sensors.cameras and not has_cameras:
        advice.append(
            "frames are cropped from the built-in cameras; `skysweep sim settings --merge` adds matching ones"
        )
    yield from (CheckResult("settings", "change", text) for text in advice)
    if not advice:
        yield CheckResult("settings", "ok", f"loopback only, ClockSpeed {settings.clock_speed:g}")


def _describe_wind(settings: SettingsFile) -> str:
    speed = np.linalg.norm(settings.Wind.position)
    return f'"Wind" of {speed:.3g} m/s' if speed else ""


def _align_with_target(layout: Layout, imager: Imager) -> Layout:
    """Return `layout` with the first UAV heading north, and the first target on its camera's axis."""
    distance_m = 2 + 4 * layout.solids[0, HALF:COLOUR].max() / math.tan(math.radians(imager.fov_deg) / 2)
    starts, pitch = layout.starts.copy(), math.radians(imager.pitch_deg)
    starts[0] = layout.target - distance_m * np.array([math.cos(pitch), 0, math.sin(pitch)])
    starts[0, 2] = max(starts[0, 2], 2)
    return replace(layout, starts=starts, headings=None)


def _list_sensors(sensors: Sensors) -> Iterator[CheckResult]:
    """Report the sensors that the session has verified. It raises for one that is missing, blank or misaligned."""
    if names := [name for name, imager in sensors.cameras.items() if imager.kind != "boxes"]:
        yield CheckResult("images", "ok", f"the images for {', '.join(names)} come from the expected camera poses")
    if sensors.rays:
        yield CheckResult("lidar", "ok", f"there is a lidar for {', '.join(sensors.rays)}")


def _check_target(snapshot: Snapshot, boxes_name: str, colour: FloatArray) -> Iterator[CheckResult]:
    box = snapshot.sensed[boxes_name][0, :4]
    if not box.any():
        yield CheckResult(
            "detections", "failed", "the target is not detected at close range; check airsim.target_object"
        )
        return
    yield CheckResult("detections", "ok", "the target is detected")
    if "colour" not in snapshot.sensed or not (frame := snapshot.sensed["colour"][0]).any():
        return
    column, row = ((box[:2] + box[2:]) / 2 * (len(frame) - 1)).astype(int)
    pixel = frame[row, column].astype(float)
    if pixel @ colour < 0.95 * np.linalg.norm(pixel) * np.linalg.norm(colour):
        codes = [bytes(values.astype(np.uint8)).hex() for values in (pixel, colour)]
        text = "the target's colour is #{}, not #{}; recolour it, or train a detector on this level".format(*codes)
        yield CheckResult("colour", "change", text)


def _check_flight(
    session: LockstepSession, settings: SettingsFile, layout: Layout, first: Snapshot, steps: int
) -> tuple[CheckResult, CheckResult]:
    """Fly south and back, turning if the scenario does. Return the results for the flight and for its speed."""
    step_s, starts, turns = session.scenario.step_s, first.path[:, -1], session.sensors.turns
    detector, rows, seconds = CommandDropoutDetector(session.scenario), [], 0.0
    detector.reset(layout)
    for step in range(steps):
        north = _SPEED_MPS if step * step_s // _REVERSAL_S % 2 else -_SPEED_MPS
        command = _make_command(
            session, ControlMode.VELOCITY, (north, 0, 0, _YAW_RATE if turns else math.nan), len(starts)
        )
        started_at, snapshot = time.perf_counter(), session.step(command)
        seconds += time.perf_counter() - started_at
        detector.set_command(command)
        detector.mark_dropouts(snapshot)
        rows.append(
            [
                starts[:, 0] - snapshot.path[:, -1, 0],
                snapshot.motion[:, BODY_RATES + 2],
                snapshot.contact,
                snapshot.lapsed,
            ]
        )
    (distances, yaw_rates, contacts, dropouts), events = np.max(rows, axis=0), session.pop_events()
    hint = "lower ClockSpeed" if settings.clock_speed > 1 else "give AirSim a core for each UAV, and one more"
    if wind := _describe_wind(settings):
        hint = f"remove the {wind} from the settings"
    if contacts.any():
        flight = CheckResult("flight", "failed", "a UAV hit the level near its start; change airsim.origin")
    elif distances.min() < 0.2 * _SPEED_MPS * (min(steps * step_s, _REVERSAL_S) - 1):
        flight = CheckResult("flight", "failed", f"a UAV does not follow velocity commands; {hint}")
    elif turns and steps * step_s > 0.5 and yaw_rates.min() < _YAW_RATE / 2:
        flight = CheckResult("flight", "failed", f"a UAV does not follow yaw rates; {hint}")
    elif dropouts.any():
        flight = CheckResult("flight", "change", f"a UAV deviated from the flight model in some steps; {hint}")
    else:
        flight = CheckResult("flight", "ok", "the UAVs follow velocity commands as the flight model predicts")
    retry_summary = f"{events['empty_frames']} empty and {events['stale_frames']} stale frames were retaken"
    return flight, CheckResult(
        "speed", "ok", f"{steps / seconds:.1f} team steps per second; {retry_summary}", steps / seconds
    )


def _check_reset(first: Snapshot, second: Snapshot) -> CheckResult:
    """Compare the first observations of one layout before and after a flight."""
    matches = {"position": np.allclose(first.path, second.path, atol=0.1)}
    matches["motion"] = np.allclose(first.motion[:, :SPECIFIC_FORCE], second.motion[:, :SPECIFIC_FORCE], atol=0.1)
    for name, values in first.sensed.items():
        tolerance = 25 if values.dtype == np.uint8 else 0.25
        matches[name] = np.isclose(values.astype(float), second.sensed[name], atol=tolerance).mean() >= 0.9
    if differences := [name for name, is_equal in matches.items() if not is_equal]:
        text = f"the same episode starts with a different {', '.join(differences)} after a flight; restart AirSim"
        return CheckResult("reset", "change", f"{text}, and check for weather, moving objects and other clients")
    return CheckResult("reset", "ok", "the same episode starts with the same state and observations after a flight")


def _check_collisions(session: LockstepSession, config: AirSimConfig, layout: Layout) -> Iterator[CheckResult]:
    """Fly the first UAV into the ground and into a spawned wall, and compare where it stops with where they are."""
    start = layout.starts[0]
    session.reset(layout)
    yield _check_contact(session, "the ground", np.array([0, 0, -1.0]), start, start[2])
    if config.objects == "level":
        return
    wall = solid("box", np.add(start, (_WALL_DISTANCE_M + 1, 0, 0)), (2, 3, 3), "#808080")
    try:
        snapshot = session.reset(replace(layout, solids=wall[None]))
    except LevelError:  # the build has no box mesh, which the episode check reports if the scenario needs one
        return
    for name, imager in session.sensors.cameras.items():
        depth_m = snapshot.sensed[name][0, imager.height // 2, imager.width // 2] if imager.kind == "depth" else 0
        if depth_m and imager.pitch_deg == 0 and imager.range_m > _WALL_DISTANCE_M:
            is_correct = -0.2 < _WALL_DISTANCE_M - depth_m < config.camera_ahead_m + 0.2
            text = f"`{name}` reads {depth_m:.2f} m for a wall {_WALL_DISTANCE_M:g} m from the body's centre"
            yield CheckResult("depth", "ok" if is_correct else "failed", text)
    yield _check_contact(session, "a spawned box", np.array([1.0, 0, 0]), start, _WALL_DISTANCE_M)


def _check_contact(
    session: LockstepSession, name: str, direction: FloatArray, start: FloatArray, distance_m: float
) -> CheckResult:
    step_s = session.scenario.step_s
    command = _make_command(session, ControlMode.VELOCITY, (*(_APPROACH_MPS * direction), math.nan))
    for _ in range(math.ceil(((distance_m + 5) / _APPROACH_MPS + 1) / step_s)):
        if (snapshot := session.step(command)).contact[0]:
            error_m = (snapshot.path[0, -1] - start) @ direction - distance_m
            if abs(error_m) < _MAX_CONTACT_ERROR_M + _APPROACH_MPS * step_s / 2:
                return CheckResult("collisions", "ok", f"a collision with {name} is reported")
            text = f"a collision with {name} was {error_m:+.1f} m from its expected position"
            return CheckResult("collisions", "change", f"{text}; check airsim.origin and airsim.assets")
    return CheckResult(
        "collisions", "failed", f"a UAV flew through {name} without a collision; check its collision mesh"
    )


def _check_control_modes(session: LockstepSession, layout: Layout) -> Iterator[CheckResult]:
    """Command a positive roll, pitch and yaw in each low-level mode of the scenario, and check all three signs."""
    hover, step_count = load_vehicle("airsim").hover_thrust, math.ceil(0.15 / session.scenario.step_s)
    setpoints = {
        ControlMode.ATTITUDE: (0.2, 0.2, 0.5, hover),
        ControlMode.BODY_RATE: (0.3, 0.3, 0.5, hover),
        ControlMode.MOTOR: hover + np.array([0.005, 0.005, -0.002, -0.008]),
    }
    for mode in sorted({group.scenario.action.mode for group in session.scenario.agent_groups} & setpoints.keys()):
        session.reset(layout)
        snapshots = [session.step(_make_command(session, mode, setpoints[mode])) for _ in range(step_count)]
        angles = snapshots[-1].motion[0, ATTITUDE:BODY_RATES]
        text = f"{mode.name.lower()} commands for positive angles gave {np.degrees(angles).round(2).tolist()}"
        yield CheckResult("commands", "ok" if (angles > 0).all() else "failed", f"{text} degrees")


def _make_command(
    session: LockstepSession, mode: ControlMode, setpoint: tuple[float, ...] | FloatArray, active_count: int = 1
) -> StepCommand:
    uav_count = len(session.uavs)
    return StepCommand(np.full(uav_count, mode), np.tile(setpoint, (uav_count, 1)), np.arange(uav_count) < active_count)
