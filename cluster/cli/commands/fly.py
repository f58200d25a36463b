"""`skysweep fly`. It imports only what requirements-onboard.txt installs."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ....core.errors import SkysweepError
from ..output import Result, add_json_option, make_numbers_option, trust_code_option
from .ros import (
    ROS_ARGUMENTS,
    RosCommand,
    make_logger,
    max_age_option,
    max_invalid_option,
    open_ros_node,
    stop_on_signals,
)

if TYPE_CHECKING:
    from ....agents.deploy.onboard.control_loop import ControlLoop
    from ....agents.deploy.onboard.pilot import Pilot
    from ....agents.deploy.onboard.sensor_input import SensorOptions
    from ....agents.deploy.onboard.vehicle import Vehicle

Numbers = tuple[float, ...]
_AIRSIM, _ROS, _MAVLINK = "AirSim", "--ros", "--mavlink"
_INTERFACES_BY_OPTION = {
    "address": [_AIRSIM],
    **dict.fromkeys(["vehicle", "origin"], (_AIRSIM, _MAVLINK)),
    **dict.fromkeys(["max_age", "max_invalid", "camera_mount", "boundary"], (_ROS, _MAVLINK)),
    **dict.fromkeys(["sensors", "takeoff"], (_MAVLINK,)),
}
_NO_READINGS_HINTS = {
    _AIRSIM: "no frame arrived within a step; check the camera with `skysweep sim check`, or lower ClockSpeed",
    _ROS: "its topics never held valid readings; check the remappings and use_sim_time",
    _MAVLINK: "its sensors or its telemetry never gave valid readings; see the messages above",
}


@click.command(cls=RosCommand)
@click.argument("bundle", type=Path)
@click.option("--address", default="127.0.0.1:41451", show_default=True, help="host:port of a running AirSim.")
@click.option("--mavlink", metavar="URL", help="Fly under ArduPilot or PX4, such as udpin:127.0.0.1:14540.")
@click.option("--ros", is_flag=True, help="Fly through ROS 2 topics. With --mavlink, read only the sensors there.")
@click.option("--sensors", metavar="MODULE:FUNCTION", help="With --mavlink, a function that returns the images.")
@click.option("--vehicle", help="Its name in AirSim, or its MAVLink system id.  [default: by order; the only one]")
@make_numbers_option("--goal", "N,E,ALT", help="In metres.  [default: from `scenario referee` or the goal topic]")
@make_numbers_option("--origin", "X,Y,Z", default="0,0,0", help="The scenario's origin in the vehicle's NED frame.")
@click.option("--ground-altitude", type=float, help="What the altimeter reads on the ground.  [default: the origin's]")
@make_numbers_option("--boundary", "N0,N1,E0,E1,ALT0,ALT1", help="Hold outside these ranges, in metres.")
@click.option(
    "--camera-mount",
    multiple=True,
    metavar="[NAME=]fixed|gimbal[:PITCH]",
    help="How the cameras, or the one of that name, are attached. PITCH is in degrees, by default as in training.",
)
@click.option("--takeoff", type=click.FloatRange(1, 120), metavar="METRES", help="Change mode, arm and climb first.")
@click.option("--steps", type=click.IntRange(1), help="End after this many steps.")
@click.option("--until-arrival", is_flag=True, help="End on arriving.")
@max_age_option
@max_invalid_option
@trust_code_option
@add_json_option
def command(bundle: Path, goal: Numbers | None, steps: int | None, until_arrival: bool, **options: Any) -> Result:
    """Fly one UAV by its own sensors alone, until Ctrl-C, then report the latency.

    BUNDLE is one UAV's directory from `skysweep export`. The UAV holds its position once it has arrived, while a goal
    that it needs is missing, while its sensors fail, and after the end.

    \b
    Example: skysweep fly bundles/uav_0 --address 127.0.0.1:41451 --until-arrival
    Example: skysweep fly bundles/uav_0 --ros --ros-args -r odom:=/mavros/local_position/odom
    Example: skysweep fly bundles/uav_0 --mavlink /dev/ttyTHS1,921600 --ros --camera-mount fixed --goal 30,0,6
    """
    import numpy as np

    from ....agents.deploy.onboard.control_loop import ControlLoop

    interface = _MAVLINK if options["mavlink"] is not None else _ROS if options["ros"] else _AIRSIM
    _reject_unused_options(interface, options["ros"])
    boundary = None if options["boundary"] is None else np.reshape(options["boundary"], (3, 2))
    if boundary is not None and (boundary[:, 0] >= boundary[:, 1]).any():
        raise SkysweepError(f"--boundary: expected each lower limit before its upper one, got {options['boundary']}")
    pilot = _load_pilot(bundle.expanduser(), goal, until_arrival)
    open_vehicle = {_AIRSIM: _open_airsim_vehicle, _ROS: _open_ros_vehicle, _MAVLINK: _open_mavlink_vehicle}[interface]
    with open_vehicle(pilot, options | {"goal": goal}) as vehicle:
        loop = ControlLoop(
            pilot, vehicle, make_logger(vehicle.name), None if goal is None else np.array(goal), boundary
        )
        return _run_loop(loop, steps, until_arrival, interface)


def _reject_unused_options(interface: str, uses_ros: bool) -> None:
    """An option of another interface suggests that the wrong vehicle is about to be flown."""
    context = click.get_current_context()
    for name, interfaces in _INTERFACES_BY_OPTION.items():
        if interface not in interfaces and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise SkysweepError(f"--{name.replace('_', '-')}: is for {' or '.join(interfaces)}, not for {interface}")
    if context.meta[ROS_ARGUMENTS] and not uses_ros:
        raise SkysweepError(f"{ROS_ARGUMENTS}: is for ROS; add --ros before it")


def _make_sensor_options(pilot: Pilot, options: dict[str, Any]) -> SensorOptions:
    from ....agents.deploy.onboard.sensor_input import SensorOptions, parse_camera_mounts

    mounts = parse_camera_mounts(options["camera_mount"], pilot.sensors.cameras)
    return SensorOptions(options["max_age"], options["max_invalid"], mounts)


@contextlib.contextmanager
def _open_airsim_vehicle(pilot: Pilot, options: dict[str, Any]) -> Iterator[Vehicle]:
    from ....agents.deploy.onboard.airsim_vehicle import AirSimVehicle
    from ....envs.simulators.airsim.client.api import AirSimClient

    with AirSimClient(options["address"]) as client:
        name, ground_altitude = options["vehicle"], options["ground_altitude"]
        vehicle = AirSimVehicle(client, pilot, name, ground_altitude, options["origin"], options["goal"] is None)
        for advice in vehicle.advice:
            make_logger(vehicle.name)(f"warning: {advice}; start AirSim with the file from `skysweep sim settings`")
        yield vehicle


@contextlib.contextmanager
def _open_ros_vehicle(pilot: Pilot, options: dict[str, Any]) -> Iterator[Vehicle]:
    sensor_options = _make_sensor_options(pilot, options)
    with open_ros_node("skysweep_pilot") as link:
        from ....agents.deploy.ros.ros_vehicle import RosVehicle

        log = make_logger(link.node.get_fully_qualified_name())
        with contextlib.closing(
            RosVehicle(link, pilot, sensor_options, options["ground_altitude"] or 0, log)
        ) as vehicle:
            yield vehicle


@contextlib.contextmanager
def _open_mavlink_vehicle(pilot: Pilot, options: dict[str, Any]) -> Iterator[Vehicle]:
    from ....agents.deploy.mavlink.link import open_connection
    from ....agents.deploy.mavlink.mavlink_vehicle import MavlinkOptions, MavlinkVehicle
    from ....agents.deploy.onboard.vehicle import require_supported_mode
    from ....envs.mavlink.setpoints import CONTROL_MODES

    require_supported_mode(pilot.bundle, _MAVLINK, CONTROL_MODES)
    if pilot.bundle.needs_goal and options["goal"] is None:
        raise SkysweepError("--goal: is missing; this bundle reads a goal, and --mavlink has no other source for one")
    if (system_id := options["vehicle"]) is not None and not (system_id.isdecimal() and 0 < int(system_id) < 256):
        raise SkysweepError(f"--vehicle: expected a MAVLink system id from 1 to 255, got {system_id!r}")
    north, east, down = options["origin"]
    origin = north, east, -down if options["ground_altitude"] is None else options["ground_altitude"]
    settings = MavlinkOptions(system_id and int(system_id), origin, options["max_age"], options["takeoff"])
    log = make_logger(options["mavlink"])
    with _open_sensor_source(pilot, options, log) as sensors:
        vehicle = MavlinkVehicle(open_connection(options["mavlink"]), pilot.bundle, sensors, settings, log)
        with contextlib.closing(vehicle):
            yield vehicle


@contextlib.contextmanager
def _open_sensor_source(pilot: Pilot, options: dict[str, Any], log: Callable[[str], object]) -> Iterator[Any]:
    from ....agents.deploy.onboard.callback_sensors import CallbackSensors
    from ....core.settings import import_named

    sensor_options, names = _make_sensor_options(pilot, options), [*pilot.sensors.cameras, *pilot.sensors.rays]
    if options["ros"] and options["sensors"]:
        raise SkysweepError("--sensors: expected either this or --ros as the source of images, got both")
    if options["ros"]:
        with open_ros_node("skysweep_pilot") as link:
            from ....agents.deploy.ros.ros_sensors import RosSensors

            yield RosSensors(link, pilot.sensors, sensor_options, log)
    elif options["sensors"]:
        if not callable(callback := import_named(options["sensors"])):
            raise SkysweepError(f"--sensors: expected a function as module:function, got {options['sensors']!r}")
        yield CallbackSensors(callback, pilot.sensors, sensor_options, log)
    elif names:
        raise SkysweepError(f"--mavlink: has no source for `{names[0]}`; add --ros or --sensors module:function")
    else:
        yield None


def _load_pilot(directory: Path, goal: Numbers | None, until_arrival: bool) -> Pilot:
    from ....agents.deploy.onboard.pilot import Pilot
    from ....agents.deploy.onboard.vehicle import require_real_sensors

    require_real_sensors(pilot := Pilot(directory))
    if goal is not None and not pilot.bundle.needs_goal:
        raise SkysweepError(f"--goal: no sensor of {directory} reads a goal; drop the option")
    if until_arrival and pilot.bundle.arrival is None:
        raise SkysweepError(f"--until-arrival: {directory} has no arrival criterion; use --steps")
    return pilot


def _run_loop(loop: ControlLoop, steps: int | None, until_arrival: bool, interface: str) -> Result:
    from ....agents.deploy.onboard.control_loop import LoopState

    error = None
    stop_on_signals(loop.stop)
    try:
        loop.run(steps or math.inf, until_arrival)
    except SkysweepError as exception:
        error = str(exception)
    report = loop.report()
    causes = {
        LoopState.NO_READINGS: _NO_READINGS_HINTS[interface],
        LoopState.OUTSIDE: "it was never inside --boundary",
        LoopState.NO_GOAL: "it never had a goal; give one with --goal",
        LoopState.WAITING: "it never had an episode, or control of the UAV",
    }
    if error is None and report["latency_ms"] is None:
        error = next((cause for state, cause in causes.items() if loop.count_steps(state)), None)
    if error:
        click.echo(f"error: {error}", err=True)
    return Result(report | {"error": error}, _format_summary(report), int(error is not None))


def _format_summary(report: dict[str, Any]) -> str:
    lines = [
        "{vehicle}: {steps} steps at {rate_hz:.2f} Hz of its own clock; skipped: {skipped_steps}, "
        "without a frame: {steps_without_frame}, arrivals: {arrivals}".format(**report)
    ]
    for title, key in (("Frame to command", "latency_ms"), ("Waiting for a frame", "capture_ms")):
        if report[key]:
            lines.append("{}: median {p50:.1f} ms, 99th percentile {p99:.1f} ms".format(title, **report[key]))
    return "\n".join(lines)
