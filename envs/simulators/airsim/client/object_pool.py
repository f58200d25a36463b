"""An episode's targets and obstacles, as objects in the level."""

import logging
import re
import secrets
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .....core.arrays import FloatArray
from .....core.errors import SkysweepError
from ....geometry.primitives import CENTRE, COLOUR, HALF, POSE, SHAPE, SHAPES, SOLID_COLUMNS, YAW, stack_solids
from ..config import AirSimConfig, Assets
from ..protocol.poses import (
    FLIP,
    Struct,
    get_solid_attitude,
    make_pose,
    make_rotation_matrix,
    make_vector,
    to_array,
    to_euler_angles,
    to_rotation_matrix,
)
from ..settings_generator import OBSTACLE_PREFIX, PREFIX
from .api import AirSimClient
from .mesh_assets import Mesh, MeshMeasurer, choose_asset, set_colours
from .rpc import RpcError

log = logging.getLogger(__name__)
_STORAGE_POSITION = np.array([-2000.0, 0.0, -500.0])  # of objects that the current episode does not use
_SIZE_COLUMNS = [*range(HALF, COLOUR)]
_NO_COLOURS = (
    "spawned objects could not be coloured, because AirSim cannot read this machine's texture files; put "
    "a target in the level, as airsim.target_object"
)


class LevelError(SkysweepError):
    """The level cannot represent the scenario. Restarting the instance does not help."""


@dataclass
class _SceneObject:
    name: str
    row: FloatArray  # the primitive that it currently represents


class SceneObjectPool:
    """Reuses objects across episodes, because destroying one triggers Unreal's garbage collection."""

    def __init__(self, client: AirSimClient, config: AirSimConfig, coloured: bool = True) -> None:
        """Pass `coloured=False` if no sensor can see colours, to skip setting them."""
        self.advice: list[str] = []
        self.origin = config.origin  # set it before the first `set_solids`
        self._client, self._config, self._coloured = client, config, coloured
        self._objects: dict[bytes, list[_SceneObject]] = defaultdict(list)  # by `_get_pool_key`
        self._in_use: dict[bytes, int] = defaultdict(int)
        # Unreal crashes if a name is reused before the destroyed object is garbage-collected.
        self._prefix, self._spawned = f"{PREFIX}{secrets.token_hex(4)}_", list[str]()
        self._remove_leftovers()
        self._assets = self._list_assets() if config.objects == "spawn" else []
        self._meshes = self._measure_meshes()
        self._original_target_pose = client.call("simGetObjectPose", config.target_object)
        self._level_has_target = (
            np.isfinite(to_array(self._original_target_pose["position"])).all() and self._is_target_listed()
        )
        self.targets: list[str] = []  # their names in the level
        self._active_objects: list[_SceneObject] = []  # the episode's first solids
        self._moving_count = 0

    @property
    def target_solids(self) -> FloatArray:
        """Return the current primitives of the targets whose geometry is known."""
        return np.array([item.row for item in self._active_objects[: len(self.targets)]]).reshape(-1, SOLID_COLUMNS)

    @property
    def is_level_scene(self) -> bool:
        """Return whether the level's own objects are part of the scenario, which must then stay at the player start."""
        if self._config.objects == "level" or self._level_has_target:
            return True
        return bool(self._client.call("simListSceneObjects", f"{OBSTACLE_PREFIX}0"))

    def _is_target_listed(self) -> bool:
        """Return whether `target_object` is a name. Cosys-AirSim also finds a pose by tag, but cannot move by tag."""
        try:
            return bool(self._client.call("simListSceneObjects", re.escape(self._config.target_object)))
        except RpcError:
            return True

    def _remove_leftovers(self) -> None:
        """Destroy the objects of an earlier run, which survive `reset`. In `spawn` mode, also those of `sim serve`."""
        pattern = f"{PREFIX}.*" if self._config.objects == "spawn" else f"{PREFIX}[0-9a-f]{{8}}_.*"
        with suppress(RpcError):
            names = self._client.call("simListSceneObjects", pattern)
            self._client.call_each("simDestroyObject", [(name,) for name in names if name.startswith(PREFIX)])

    def _list_assets(self) -> list[str]:
        """Return the names that can be spawned. Spawning any other would crash Unreal."""
        try:
            return self._client.call("simListAssets")
        except RpcError as error:
            raise LevelError(f"{error}; set airsim.objects=level to fly among the level's own objects") from None

    def _measure_meshes(self) -> dict[int, Mesh]:
        chosen = {index: choose_asset(self._config.assets, shape, self._assets) for index, shape in enumerate(SHAPES)}
        probe = MeshMeasurer(self._client)
        measured = {shape: (asset, probe.measure_mesh(asset)) for shape, asset in chosen.items() if asset}
        measured_meshes = [mesh for _, mesh in measured.values() if mesh]
        if unmeasured := ", ".join(asset for asset, mesh in measured.values() if not mesh):
            self.warn_once(f"{unmeasured} could not be measured, and must be one metre across and centred on the pivot")
        if self._coloured and measured_meshes and not probe.can_show_colour(measured_meshes[0]):
            self.warn_once(_NO_COLOURS)
        return {shape: mesh or Mesh(asset) for shape, (asset, mesh) in measured.items()}

    def set_solids(self, solids: FloatArray, targets: int = 1, moving: int = 0) -> None:
        """Replace the episode's primitives with `solids`. `targets` and `moving` are the counts of a `Layout`."""
        solids, targets = stack_solids(solids), min(targets, len(solids))
        level_targets = self._move_level_target(solids[0]) if targets else []
        self._in_use.clear()
        self._active_objects = level_targets + self._allocate_objects(
            solids[len(level_targets) :], targets - len(level_targets)
        )
        self._moving_count = moving
        self.targets = [item.name for item in self._active_objects[:targets]] or [self._config.target_object][:targets]
        if moving > len(self._active_objects) or (targets > 1 and targets > len(self._active_objects)):
            raise LevelError("airsim.objects: expected 'spawn' for moving solids or several targets, got 'level'")
        unused = [item for kind, objects in self._objects.items() for item in objects[self._in_use[kind] :]]
        self._update_objects([(item, _with_pose(item.row, [*_STORAGE_POSITION, 0])) for item in unused])

    def add_solids(self, solids: FloatArray) -> None:
        self._allocate_objects(stack_solids(solids), 0)

    def move_solids(self, poses: FloatArray) -> None:
        """Apply `Simulator.move` for one environment."""
        pairs = zip(self._active_objects[: self._moving_count], poses, strict=False)
        self._update_objects([(item, _with_pose(item.row, new_pose)) for item, new_pose in pairs])

    def _allocate_objects(self, solids: FloatArray, targets: int) -> list[_SceneObject]:
        if self._config.objects == "level":
            return []
        for index, shape in enumerate(solids[:, SHAPE].astype(int).tolist()):
            if shape not in self._meshes:
                raise self._create_missing_asset_error(SHAPES[shape], "the target" if index < targets else "obstacles")
        objects, reused, new = [], [], []
        for row in solids:
            pooled, used = self._objects[_get_pool_key(row)], self._in_use[_get_pool_key(row)]
            if used < len(pooled):
                reused.append((pooled[used], row))
            else:
                pooled.append(_SceneObject("", row.copy()))
                new.append(pooled[used])
            objects.append(pooled[used])
            self._in_use[_get_pool_key(row)] += 1
        self._update_objects(reused)
        for item, name in zip(new, self._spawn_objects([item.row for item in new]), strict=True):
            item.name = name
        return objects

    def _create_missing_asset_error(self, shape: str, role: str) -> LevelError:
        similar = [asset for asset in self._assets if getattr(Assets(), shape).lower() in asset.lower()]
        suggestion = f" (it has {', '.join(similar[:3])})" if similar else ""
        return LevelError(
            f"AirSim at {self._client.address} has no asset '{getattr(self._config.assets, shape)}' for {role}; set "
            f"airsim.assets.{shape}{suggestion}, or airsim.objects=level and airsim.target_object for the level's own"
        )

    def _move_level_target(self, row: FloatArray) -> list[_SceneObject]:
        """Move the level's own target to `row` and return it in a list, which is empty if the level has none."""
        name, address = self._config.target_object, self._client.address
        if not self._level_has_target:
            if self._config.objects == "level":
                self.warn_once(f"the level has no object '{name}', so the target's position cannot be checked")
            elif name != AirSimConfig().target_object:
                raise LevelError(f"airsim.target_object: the level at {address} has no '{name}'; use an ID name")
            return []
        item = _SceneObject(name, row.copy())
        self._client.call("simSetObjectPose", name, self._compute_object_pose(item, row), True)
        # The task scores against the layout's target, so verify that the object moved.
        position = to_array(self._client.call("simGetObjectPose", name)["position"]) - self.origin
        if np.abs(FLIP * position - row[CENTRE:HALF]).max() > row[HALF:COLOUR].max():
            centre = ", ".join(f"{metres + 0:.1f}" for metres in FLIP * position)
            raise SkysweepError(
                f"'{name}' at {address} cannot be moved; make it Movable, or give the scenario's target the centre "
                f"[{centre}] and no spread"
            )
        return [item]

    def _update_objects(self, changes: list[tuple[_SceneObject, FloatArray]]) -> None:
        moved = [
            (item.name, self._compute_object_pose(item, row), True)
            for item, row in changes
            if _has_changed(item.row, row, POSE + _SIZE_COLUMNS)
        ]
        scaled = [
            (item.name, self._compute_scale(row)) for item, row in changes if _has_changed(item.row, row, _SIZE_COLUMNS)
        ]
        self._client.call_each("simSetObjectPose", moved)
        self._client.call_each("simSetObjectScale", scaled)
        for item, row in changes:
            item.row = row.copy()

    def _spawn_objects(self, rows: list[FloatArray]) -> list[str]:
        requests = [
            (
                f"{self._prefix}{number:05}_solid",
                self._get_mesh(row).asset,
                self._compute_pivot_pose(row),
                self._compute_scale(row),
            )
            for number, row in enumerate(rows, len(self._spawned))
        ]
        names = self._client.call_each("simSpawnObject", [(*request, False, False) for request in requests])
        self._spawned += names  # AirSim may rename an object
        colours = {name: row[COLOUR:YAW].astype(np.uint8).tobytes() for name, row in zip(names, rows, strict=True)}
        if colours and self._coloured and not set_colours(self._client, colours):
            self.warn_once(_NO_COLOURS)
        return names

    def _get_mesh(self, row: FloatArray) -> Mesh:
        return self._meshes[int(row[SHAPE])]

    def _compute_scale(self, row: FloatArray) -> Struct:
        return make_vector(2 * row[HALF:COLOUR] / self._get_mesh(row).size)

    def _compute_pivot_pose(self, row: FloatArray) -> Struct:
        """Return the level pose of the mesh's pivot for the primitive `row`."""
        mesh, pivot = self._get_mesh(row), row[CENTRE:HALF]
        if mesh.centre.any():
            pivot = pivot - FLIP * (
                make_rotation_matrix(get_solid_attitude(row)) @ (FLIP * mesh.centre * 2 * row[HALF:COLOUR] / mesh.size)
            )
        return make_pose(FLIP * pivot + self.origin, get_solid_attitude(row))

    def _compute_object_pose(self, item: _SceneObject, row: FloatArray) -> Struct:
        if item.name != self._config.target_object:
            return self._compute_pivot_pose(row)
        axes = make_rotation_matrix(get_solid_attitude(row)) @ to_rotation_matrix(
            self._original_target_pose["orientation"]
        )
        return make_pose(FLIP * row[CENTRE:HALF] + self.origin, to_euler_angles(axes))

    def warn_once(self, advice: str) -> None:
        if advice not in self.advice:
            self.advice.append(advice)
            log.warning("AirSim at %s: %s", self._client.address, advice)

    def restore_level(self) -> None:
        """Destroy the spawned objects and restore the pose of the level's own target."""
        self._client.call_each("simDestroyObject", [(name,) for name in self._spawned])
        if self._level_has_target:
            self._client.call("simSetObjectPose", self._config.target_object, self._original_target_pose, True)


def _get_pool_key(row: FloatArray) -> bytes:
    """Return the properties that are expensive to change: shape and colour."""
    return row[SHAPE].tobytes() + row[COLOUR : COLOUR + 3].tobytes()


def _with_pose(row: FloatArray, new_pose: ArrayLike) -> FloatArray:
    row = row.copy()
    row[POSE[: np.size(new_pose)]] = new_pose
    return row


def _has_changed(old: FloatArray, new: FloatArray, columns: list[int]) -> bool:
    return bool((old[columns] != new[columns]).any())
