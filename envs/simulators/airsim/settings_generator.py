"""The vehicles, cameras and lidars that `Sensors` require, and the settings.json that provides them."""

import copy
import itertools
import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ....core.errors import SkysweepError
from ...config.scene_config import GroundConfig
from ...config.vehicle_config import VehicleConfig, load_vehicle
from ...scene.scenario import Scenario
from ...scene.task_config import get_sensor_request
from ...simulator import Imager, Rays, Sensors
from .config import AirSimConfig, is_serve
from .protocol.messages import DEPTH_PLANAR, DIALECTS, SCENE
from .protocol.settings_file import LIDAR_TYPE, MAX_IMAGE_PX

PREFIX = "skysweep_"  # name prefix of the cameras, sensors and objects that skysweep creates
OBSTACLE_PREFIX = "Obstacle_"  # of level objects that represent the scenario's fixed obstacles
GREY_CAMERA = f"{PREFIX}grey"
DEFAULT_COLOUR_PX = 128  # the shipped detector's input size; an unused camera is free and a relaunch is slow
# A lidar tilts with the body, so its vertical field of view must contain the beams at maximum tilt.
_LIDAR_FAN_DEG, _LIDAR_STEP_DEG, _LIDAR_TURNS_PER_S = 42, 2, 10
_RAYS_PER_BEAM = 2  # per channel, because the lidar's rays are not aligned with the beams
MAX_BEAMS = 100_000 // ((2 * _LIDAR_FAN_DEG // _LIDAR_STEP_DEG + 1) * _RAYS_PER_BEAM)  # AirSim's limit on a scan
_CLEAR_OF_BODY_M = 0.3
_SPAWN_GAP_M = 4


@dataclass(frozen=True)
class SensorRequirements:
    uavs: int
    ground: GroundConfig
    cameras: dict[str, Imager] = field(default_factory=dict)
    rays: dict[str, Rays] = field(default_factory=dict)
    turns: bool = False

    @classmethod
    def of(cls, scenario: Scenario, sensors: Sensors | None = None) -> Self:
        """Return the requirements of `scenario` with `sensors`, which default to the scenario's own."""
        sensors = sensors or get_sensor_request(scenario, DEFAULT_COLOUR_PX)
        return cls(0, scenario.ground).extend_for(scenario, sensors)

    def extend_for(self, scenario: Scenario, sensors: Sensors) -> Self:
        """Return a copy that also meets the requirements of `scenario` and `sensors`."""
        require_supported_sensors(sensors)
        cameras = dict(self.cameras)
        for name, imager in sorted(sensors.cameras.items(), key=lambda item: item[1].kind == "boxes"):
            if imager.kind != "boxes" or _get_optics(imager) not in map(_get_optics, cameras.values()):
                cameras[name] = replace(imager, range_m=0, targets=0, agents=None)  # not AirSim settings
        uavs, rays = max(self.uavs, len(scenario.uav_names)), self.rays | dict(sensors.rays)
        return type(self)(uavs, scenario.ground, cameras, rays, self.turns or sensors.turns)


def require_supported(scenario: Scenario, sensors: Sensors) -> None:
    require_supported_scenario(scenario)
    require_supported_sensors(sensors)


def require_supported_scenario(scenario: Scenario) -> None:
    """Raise `SkysweepError`, naming the field, if AirSim cannot simulate `scenario`."""
    hint, presets = "use the embedded simulator", [load_vehicle(name) for name in ("airsim", "airsim-fit")]
    if scenario.mesh:
        raise SkysweepError(f"scenario.mesh: AirSim cannot load a 3D model, got {scenario.mesh!r}; {hint}")
    for group in scenario.agent_groups:
        vehicle = group.scenario.vehicle
        if not any(_has_same_physics(vehicle, preset) for preset in presets):
            key = (
                f"groups.{group.name}.vehicle" if scenario.groups and scenario.groups[group.name].vehicle else "vehicle"
            )
            raise SkysweepError(
                f"scenario.{key}: expected the unmodified preset 'airsim', got {vehicle.name!r}; {hint}"
            )
    for field_name in ("gust_mps", "turbulence_mps"):
        if value := getattr(scenario.wind, field_name):
            raise SkysweepError(
                f"scenario.wind.{field_name}: expected 0, as AirSim's wind is steady, got {value:g}; {hint}"
            )


def _has_same_physics(first: VehicleConfig, second: VehicleConfig) -> bool:
    ignored = {"name", "physics_step_s"}
    return first.model_dump(exclude=ignored) == second.model_dump(exclude=ignored)


def require_supported_sensors(sensors: Sensors) -> None:
    for name, imager in sensors.cameras.items():
        if imager.hides_targets:
            raise SkysweepError(f"{name}: AirSim does not support hides_targets=True; use the embedded simulator")
        if max(imager.width, imager.height) > MAX_IMAGE_PX:
            raise SkysweepError(
                f"{name}: expected at most {MAX_IMAGE_PX} pixels per side on AirSim, got {imager.width}x{imager.height}"
            )
    for name, rays in sensors.rays.items():
        if len(rays.bearings_deg) > MAX_BEAMS:
            raise SkysweepError(f"{name}: expected at most {MAX_BEAMS} beams on AirSim, got {len(rays.bearings_deg)}")


def get_image_type(imager: Imager) -> int:
    return DEPTH_PLANAR if imager.kind == "depth" else SCENE


def compute_camera_offset(imager: Imager, ahead_m: float) -> tuple[float, float, float]:
    """Return the (forward, right, down) offset of `ahead_m` metres along the camera's optical axis."""
    pitch = math.radians(imager.pitch_deg)
    return round(ahead_m * math.cos(pitch), 6), 0, round(-ahead_m * math.sin(pitch), 6) + 0.0


def _get_optics(imager: Imager) -> tuple[float, ...]:
    return imager.fov_deg, imager.pitch_deg, imager.stabilised, imager.width / imager.height


def write_settings(
    requirements: SensorRequirements, config: AirSimConfig, port: int, token: str = ""
) -> dict[str, Any]:
    """Return `config.settings` with `requirements` added. The user's vehicles and other keys are preserved."""
    defaults = {"SettingsVersion": DIALECTS[config.dialect].settings_version, "ViewMode": "NoDisplay"}
    default_speed = 100 if is_serve(config.launch_command()) else 5
    settings: dict[str, Any] = defaults | copy.deepcopy(config.settings)
    settings |= {
        "SimMode": "Multirotor",
        "ClockSpeed": config.clock_speed or settings.get("ClockSpeed", default_speed),
        "EnableRpc": True,
        "LocalHostIp": "127.0.0.1",  # AirSim's default is every interface, with no authentication
        "ApiServerPort": port,
        "Skysweep": {
            "Instance": token,
            "TextureSeed": requirements.ground.texture_seed,
            "PatchSize": requirements.ground.patch_size,
        },
    }
    vehicles = settings.setdefault("Vehicles", {})
    created = [vehicle for vehicle in vehicles.values() if vehicle.get("AutoCreate", True)]
    free_names = (name for index in itertools.count() if (name := f"uav_{index}") not in vehicles)
    while len(created) < requirements.uavs:
        created.append(vehicles.setdefault(next(free_names), {"VehicleType": "SimpleFlight"}))
    for vehicle in created:
        _add_sensors(vehicle, requirements, config)
        # An omitted coordinate would become NaN.
        next_y = max((other["Y"] + _SPAWN_GAP_M for other in created if "Y" in other), default=0)
        vehicle |= {"X": 0, "Y": next_y, "Z": 0} | vehicle
    return settings


def _add_sensors(vehicle: dict[str, Any], requirements: SensorRequirements, config: AirSimConfig) -> None:
    vehicle |= {"AllowAPIAlways": True, "EnableCollisions": True}
    for name, imager in requirements.cameras.items():
        vehicle.setdefault("Cameras", {})[PREFIX + name] = _build_camera_settings(
            imager, requirements.turns, config.camera_ahead_m
        )
    for name, rays in requirements.rays.items():
        vehicle.setdefault("Sensors", {})[PREFIX + name] = _build_lidar_settings(
            rays, DIALECTS[config.dialect].has_full_scans
        )


def _build_camera_settings(imager: Imager, turns: bool, ahead_m: float) -> dict[str, Any]:
    size = {"Width": imager.width, "Height": imager.height, "FOV_Degrees": imager.fov_deg}
    captures = [{"ImageType": kind} | size for kind in sorted({SCENE, get_image_type(imager)})]
    attitude = {"Pitch": imager.pitch_deg, "Roll": 0, "Yaw": 0}
    # A gimbal's yaw is either fixed to north or drifts, so a turning UAV's camera is levelled before each frame.
    gimbal = {"Stabilization": int(imager.stabilised and not turns)} | attitude
    position = dict(zip("XYZ", compute_camera_offset(imager, ahead_m), strict=True))
    return position | attitude | {"CaptureSettings": captures, "Gimbal": gimbal}


def _build_lidar_settings(rays: Rays, hits_own_body: bool) -> dict[str, Any]:
    upper, lower = min(rays.pitch_deg + _LIDAR_FAN_DEG, 90), max(rays.pitch_deg - _LIDAR_FAN_DEG, -90)
    channels = round((upper - lower) / _LIDAR_STEP_DEG) + 1
    rays_per_rotation = max(_RAYS_PER_BEAM * len(rays.bearings_deg), 360 // _LIDAR_STEP_DEG)
    below_m = hits_own_body * (_CLEAR_OF_BODY_M if rays.pitch_deg < 0 else -_CLEAR_OF_BODY_M)
    return {
        "SensorType": LIDAR_TYPE,
        "Enabled": True,
        "X": 0,
        "Y": 0,
        "Z": below_m + 0.0,
        "Range": rays.range_m,
        "NumberOfChannels": channels,
        "VerticalFOVUpper": upper,
        "VerticalFOVLower": lower,
        "HorizontalFOVStart": 0,
        "HorizontalFOVEnd": 359.99,
        "RotationsPerSecond": _LIDAR_TURNS_PER_S,
        "PointsPerSecond": rays_per_rotation * channels * _LIDAR_TURNS_PER_S,
        "MeasurementsPerCycle": rays_per_rotation,
        "LimitPoints": False,
        "DataFrame": "SensorLocalFrame",
    }
