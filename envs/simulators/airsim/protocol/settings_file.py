"""A parser for settings.json that matches AirSim's. Fields keep AirSim's names and defaults."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from .....core.arrays import FloatArray
from .....core.errors import SkysweepError
from .....core.settings import MAX_FILE_BYTES, validate
from .messages import SCENE

DEFAULT_PORT = 41451
DISTANCE_TYPE, LIDAR_TYPE = 5, 6
MAX_IMAGE_PX = 8192


class _Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)


class PoseSection(_Section):
    X: float = 0
    Y: float = 0
    Z: float = 0
    Roll: float = 0
    Pitch: float = 0
    Yaw: float = 0

    @property
    def position(self) -> FloatArray:
        return np.array([self.X, self.Y, self.Z], float)

    @property
    def attitude(self) -> tuple[float, float, float]:
        return math.radians(self.Roll), math.radians(self.Pitch), math.radians(self.Yaw)


class CaptureSection(_Section):
    ImageType: float = SCENE
    Width: float = Field(256, ge=1, le=MAX_IMAGE_PX)
    Height: float = Field(144, ge=1, le=MAX_IMAGE_PX)
    FOV_Degrees: float = Field(90, gt=0, lt=180)


class GimbalSection(_Section):
    Stabilization: float = 0
    Roll: float | None = None  # an omitted angle is not stabilised
    Pitch: float | None = None
    Yaw: float | None = None

    @property
    def angles_deg(self) -> tuple[float | None, float | None, float | None]:
        return self.Roll, self.Pitch, self.Yaw


class CameraSection(PoseSection):
    CaptureSettings: list[CaptureSection] = []
    Gimbal: GimbalSection | None = None


class SensorSection(PoseSection):
    SensorType: float = 0
    Enabled: bool = False
    NumberOfChannels: float = Field(16, ge=1)
    Range: float = 100
    PointsPerSecond: float = Field(100_000, ge=0)
    MeasurementsPerCycle: float = Field(512, ge=1)  # Cosys-AirSim's equivalent of PointsPerSecond
    RotationsPerSecond: float = 10
    VerticalFOVUpper: float = -15
    VerticalFOVLower: float = -45
    HorizontalFOVStart: float = 0
    HorizontalFOVEnd: float = 359
    DataFrame: str = "VehicleInertialFrame"
    MinDistance: float = 0.2  # of a distance sensor
    MaxDistance: float = 40


class VehicleSection(PoseSection):
    VehicleType: str = ""
    AutoCreate: bool = True
    EnableCollisions: bool = True
    Cameras: dict[str, CameraSection] = {}
    Sensors: dict[str, SensorSection] = {}


_DEFAULT_CAPTURE, _DEFAULT_CAMERA, _DEFAULT_VEHICLE = CaptureSection(), CameraSection(), VehicleSection()


class GeoPointSection(_Section):
    Latitude: float = 47.641468
    Longitude: float = -122.140165
    Altitude: float = 122


class SkysweepSection(_Section):
    """AirSim ignores this section; `sim serve` reads its ground texture from it."""

    Instance: str = ""  # identifies a launched instance, in case another process took its port
    TextureSeed: int = Field(0, ge=0, lt=2**31)
    PatchSize: float = Field(8, ge=0.1)


class SettingsFile(_Section):
    SimMode: str = ""
    ClockType: str = ""
    PhysicsEngineName: str = ""
    ClockSpeed: float = Field(1, gt=0, le=1e6)
    EnableRpc: bool = True
    LocalHostIp: str = ""
    ApiServerPort: float = Field(DEFAULT_PORT, ge=0, lt=65536)
    Wind: PoseSection = PoseSection()
    ExternalForce: PoseSection = PoseSection()  # Cosys-AirSim only
    OriginGeopoint: GeoPointSection = GeoPointSection()
    CameraDefaults: CameraSection = CameraSection()
    DefaultSensors: dict[str, SensorSection] = {}
    Vehicles: dict[str, VehicleSection] = {}
    Skysweep: SkysweepSection = SkysweepSection()

    @property
    def clock_speed(self) -> float:
        """Return the effective ClockSpeed. AirSim truncates a value above 1 to an integer."""
        return int(self.ClockSpeed) if self.ClockSpeed >= 1 else self.ClockSpeed

    @property
    def vehicles(self) -> dict[str, VehicleSection]:
        named = self.Vehicles or {"SimpleFlight": VehicleSection(VehicleType="SimpleFlight")}
        return {name: named[name] for name in sorted(named) if named[name].AutoCreate}

    def vehicle(self, name: str) -> VehicleSection:
        """Return the vehicle's section, or the defaults for a vehicle that was added at run time."""
        return self.Vehicles.get(name, _DEFAULT_VEHICLE)

    def get_capture(self, vehicle: str, camera: str, image_type: int = SCENE) -> CaptureSection:
        """Return the capture settings. A camera's own entry replaces the CameraDefaults entry without merging."""
        section = self.vehicle(vehicle).Cameras.get(camera, _DEFAULT_CAMERA)
        entries = {entry.ImageType: entry for entry in self.CameraDefaults.CaptureSettings + section.CaptureSettings}
        return entries.get(image_type, _DEFAULT_CAPTURE)

    def get_gimbal(self, vehicle: str, camera: str) -> GimbalSection:
        section = self.vehicle(vehicle).Cameras.get(camera, _DEFAULT_CAMERA)
        return section.Gimbal or self.CameraDefaults.Gimbal or GimbalSection()

    def sensors(self, vehicle: str, kind: int) -> dict[str, SensorSection]:
        """Return the enabled sensors of SensorType `kind`. A vehicle's own sensors replace DefaultSensors."""
        for sensors in (self.vehicle(vehicle).Sensors, self.DefaultSensors):
            if found := {name: item for name, item in sorted(sensors.items()) if item.SensorType == kind}:
                return {name: item for name, item in found.items() if item.Enabled}
        return {}

    @property
    def has_external_physics(self) -> bool:
        """Return whether vehicles move only when their pose is set."""
        return self.PhysicsEngineName == "ExternalPhysicsEngine"

    def require_simple_flight(self, source: str, allow_external_physics: bool = False) -> None:
        """Raise `SkysweepError` for settings that cannot be stepped in lockstep."""
        if self.SimMode not in ("", "Multirotor"):
            raise SkysweepError(f'{source}: SimMode: expected "Multirotor", got "{self.SimMode}"')
        if self.ClockType not in ("", "SteppableClock"):
            raise SkysweepError(
                f'{source}: ClockType: expected "SteppableClock", got "{self.ClockType}"; remove the key'
            )
        if self.PhysicsEngineName not in ("", "FastPhysicsEngine") and not (
            allow_external_physics and self.has_external_physics
        ):
            raise SkysweepError(
                f'{source}: PhysicsEngineName: expected "FastPhysicsEngine", got "{self.PhysicsEngineName}"; '
                "remove the key"
            )
        if not self.vehicles:
            raise SkysweepError(f'{source}: Vehicles: expected at least one with "AutoCreate": true, got none')
        for name, vehicle in self.vehicles.items():
            if vehicle.VehicleType.lower() != "simpleflight":
                raise SkysweepError(
                    f'{source}: Vehicles.{name}.VehicleType: expected "SimpleFlight", got "{vehicle.VehicleType}"'
                )


def read_settings_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SkysweepError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise SkysweepError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SkysweepError(f"{path}: is not UTF-8, which AirSim requires; save it as UTF-8") from None


def parse_json(text: str, source: str) -> dict[str, Any]:
    """Parse `text` as AirSim does: the last duplicate key wins, and text after the closing brace is ignored."""
    text = text.removeprefix("\ufeff")
    try:
        data, _ = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
    except json.JSONDecodeError as error:
        cause = f"{error.msg[0].lower()}{error.msg[1:]}; correct the JSON there"
        if not text.strip():
            cause = "is empty; `skysweep sim settings` writes a working file"
        elif text[error.pos :].lstrip().startswith(("/", "#")):
            cause = "AirSim allows no comments; remove it"
        raise SkysweepError(f"{source}: line {error.lineno}: {cause}") from None
    except RecursionError:
        raise SkysweepError(f"{source}: is nested too deeply to be AirSim's settings") from None
    if not isinstance(data, dict):
        raise SkysweepError(f'{source}: expected one JSON object, as in {{"SimMode": "Multirotor"}}')
    return data


def parse_settings(text: str, source: str) -> SettingsFile:
    return validate(SettingsFile, parse_json(text, source), source)
