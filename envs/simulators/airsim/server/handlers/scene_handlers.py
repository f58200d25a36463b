"""Handlers of the calls for the server, its clock and its objects."""

import math
import re
import string
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageStat

from .....geometry.primitives import CENTRE, COLOUR, HALF, YAW, solid
from ...protocol.messages import COSMETIC_CALLS, RESULTS, ProtocolVariant
from ...protocol.poses import (
    FLIP,
    Struct,
    get_solid_attitude,
    make_pose,
    make_vector,
    to_array,
    to_euler_angles,
    to_rotation_matrix,
)
from ...protocol.settings_file import VehicleSection
from ..service import Service, delay_result, rpc_method, warn_once
from ..simulation_state import CallError, SimulationState
from ..vehicle_state import get_attitude

_DEFAULT_COLOUR = "#6e6e73"
_FRAME_S = 1 / 60


class SceneHandlers(Service):
    def __init__(self, level: SimulationState, dialect: ProtocolVariant, settings_text: str) -> None:
        super().__init__(level, dialect)
        self._settings_text = settings_text

    def get_handlers(self) -> dict[str, Callable[..., Any]]:
        handlers = super().get_handlers() | {
            method: partial(self._handle_cosmetic_call, method) for method in COSMETIC_CALLS
        }
        if not self.dialect.has_external_force:
            del handlers["simSetExtForce"]
        return handlers

    def _handle_cosmetic_call(self, method: str, *arguments: Any) -> Any:
        warn_once(f"{method} is accepted and does nothing: sim serve has no window, weather, lights or materials")
        return self.dialect.create_default(RESULTS[method])

    @rpc_method("ping")
    def handle_ping(self) -> bool:
        return True

    @rpc_method("getServerVersion")
    def get_version(self) -> int:
        return self.dialect.server_version

    @rpc_method("getMinRequiredClientVersion")
    def get_min_client_version(self) -> int:
        return self.dialect.server_version

    @rpc_method("getSettingsString")
    def get_settings(self) -> str:
        return self._settings_text

    @rpc_method("listVehicles")
    def list_vehicles(self) -> list[str]:
        return list(self.level.vehicles)

    @rpc_method("simAddVehicle")
    def add_vehicle(self, name: str, kind: str, new_pose: Struct, pawn: str) -> bool:
        if kind.lower() != "simpleflight" or name in self.level.vehicles:
            raise CallError(f"expected an unused vehicle name and the type SimpleFlight, got {name!r} and {kind!r}")
        location = dict(zip("XYZ", _to_finite_array(new_pose["position"]).tolist(), strict=True))
        self.level.add_vehicles(
            {name: VehicleSection(VehicleType=kind, Yaw=math.degrees(_get_angles(new_pose)[0]), **location)}
        )
        return True

    @rpc_method("reset")
    def reset(self) -> None:
        self.level.reset()

    @rpc_method("simPause")
    def set_paused(self, paused: bool) -> None:
        self.level.set_paused(paused)

    @rpc_method("simIsPaused")
    def is_paused(self) -> bool:
        return self.level.paused

    @rpc_method("simContinueForTime")
    def run_for_time(self, wall_s: float) -> Any:
        if not 0 <= wall_s < math.inf:
            raise CallError(f"expected a finite, non-negative duration, got {wall_s}")
        self.level.run_for(wall_s)
        return delay_result(max(wall_s, self.level.faults.render_delay_s))

    @rpc_method("simContinueForFrames")
    def run_for_frames(self, frames: int) -> Any:
        return self.run_for_time(frames * max(self.level.faults.render_delay_s, _FRAME_S))

    @rpc_method("simGetWorldExtents")
    def get_extents(self) -> list[Struct]:
        """Return two opposite corners of a bounding box of the objects and vehicles."""
        solids = self.level.get_visible_solids("")[1]
        radii = np.linalg.norm(solids[:, HALF:COLOUR], axis=1, keepdims=True)
        low, high = (solids[:, CENTRE:HALF] - radii).min(axis=0), (solids[:, CENTRE:HALF] + radii).max(axis=0)
        return [self.level.to_geo_point(low), self.level.to_geo_point(high)]

    @rpc_method("simSetSegmentationObjectID")
    def set_segmentation_id(self, mesh: str, object_id: int, is_regex: bool) -> bool:
        if object_id > 255:
            raise CallError(f"expected an object id of at most 255, got {object_id}")
        names = self._match_meshes(mesh if is_regex else re.escape(mesh))
        self.level.segmentation_ids |= dict.fromkeys(names, object_id)
        return bool(names)

    @rpc_method("simGetSegmentationObjectID")
    def get_segmentation_id(self, mesh: str) -> int:
        return next(map(self.level.get_segmentation_id, self._match_meshes(re.escape(mesh))), -1)

    def _match_meshes(self, pattern: str) -> list[str]:
        names = ("Ground", *self.level.objects, *self.level.vehicles)
        return [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]

    @rpc_method("simSetWind")
    def set_wind(self, wind: Struct) -> None:
        self.level.wind = FLIP * _to_finite_array(wind)

    @rpc_method("simSetExtForce")
    def set_external_force(self, force: Struct) -> None:
        if _to_finite_array(force).any():
            raise CallError(f"sim serve supports only a zero external force, got {to_array(force).tolist()}")

    @rpc_method("simListAssets")
    def list_assets(self) -> list[str]:
        return list(self.level.assets)

    @rpc_method("simListSceneObjects")
    def list_scene_objects(self, pattern: str) -> list[str]:
        return [name for name in (*self.level.objects, *self.level.vehicles) if re.fullmatch(pattern, name)]

    @rpc_method("simSpawnObject")
    def spawn_object(
        self, name: str, asset: str, new_pose: Struct, scale: Struct, physics: bool, blueprint: bool
    ) -> str:
        if asset not in self.level.assets or blueprint:
            raise CallError(f"sim serve has no asset '{asset}'; its static meshes are {', '.join(self.level.assets)}")
        if physics:
            raise CallError("sim serve does not move objects by physics; pass physics_enabled=False")
        if matches := [other for other in (*self.level.objects, *self.level.vehicles) if name in other]:
            name += str(1 + max(int(other[len(other.rstrip(string.digits)) :] or 0) for other in matches))
        row = solid(self.level.assets[asset], self._get_centre(new_pose), _get_size(scale), _DEFAULT_COLOUR)
        row[YAW:] = _get_angles(new_pose)
        self.level.set_object(name, row)
        return name

    @rpc_method("simDestroyObject")
    def remove_object(self, name: str) -> bool:
        if found := name in self.level.objects:
            self.level.set_object(name, None)
        return found

    @rpc_method("simGetObjectPose")
    def get_object_pose(self, name: str) -> Struct:
        if name in self.level.objects:
            return make_pose(
                self.level.to_ned(self.level.objects[name][CENTRE:HALF]), get_solid_attitude(self.level.objects[name])
            )
        if name in self.level.vehicles:
            body = self.level.get_rendered_body(self.level.vehicles[name])
            return make_pose(self.level.to_ned(body), get_attitude(body))
        return make_pose([math.nan] * 3, [math.nan] * 3)

    @rpc_method("simSetObjectPose")
    def set_object_pose(self, name: str, new_pose: Struct, teleport: bool) -> bool:
        centre, angles = self._get_centre(new_pose), _get_angles(new_pose)
        if name in self.level.static_objects:
            return False
        return self._update_object(name, CENTRE, centre) and self._update_object(name, YAW, angles)

    @rpc_method("simGetObjectScale")
    def get_object_scale(self, name: str) -> Struct:
        return make_vector(2 * self.level.objects[name][HALF:COLOUR] if name in self.level.objects else (0, 0, 0))

    @rpc_method("simSetObjectScale")
    def set_object_scale(self, name: str, scale: Struct) -> bool:
        return self._update_object(name, HALF, np.array(_get_size(scale)) / 2)

    @rpc_method("simSetObjectMaterialFromTexture")
    def set_texture(self, name: str, texture: str, component: int) -> bool:
        """Set the object's colour to the texture's mean. As in AirSim, a missing file is not an error."""
        if not Path(texture).is_file():
            return name in self.level.objects
        with Image.open(texture) as image:
            return self._update_object(name, COLOUR, ImageStat.Stat(image.convert("RGB")).mean)

    def _get_centre(self, new_pose: Struct) -> Any:
        return self.level.from_ned(_to_finite_array(new_pose["position"]))

    def _update_object(self, name: str, first: int, values: Any) -> bool:
        if found := name in self.level.objects:
            row = self.level.objects[name].copy()
            row[first : first + len(values)] = values
            self.level.set_object(name, row)
        return found


def _to_finite_array(struct: Struct) -> Any:
    if not np.isfinite(values := to_array(struct)).all():
        raise CallError(f"expected a finite vector, got {values.tolist()}")
    return values


def _get_angles(new_pose: Struct) -> list[float]:
    """Return the yaw, roll and pitch, in the order of a solid's columns."""
    roll, pitch, yaw = to_euler_angles(to_rotation_matrix(new_pose["orientation"]))
    if not math.isfinite(roll + pitch + yaw):
        raise CallError(f"expected a finite orientation, got {new_pose['orientation']}")
    return [yaw, roll, pitch]


def _get_size(scale: Struct) -> list[float]:
    if (size := _to_finite_array(scale)).min() <= 0:
        raise CallError(f"expected a positive scale, got {size.tolist()}")
    return size.tolist()
