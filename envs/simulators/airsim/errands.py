"""The channel through which the referee sends each vehicle's controller its episode number, heading and goal.

A message is a small marker object that is named after the vehicle. Its position is the goal plus `_POSITION_OFFSET`,
and its yaw is the initial heading. In units of `_SCALE_UNIT_M`, its x scale is 2 if there is a goal and 1 otherwise,
and its y scale is the episode number plus 1.
"""

import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ....core.arrays import FloatArray
from .client.api import AirSimClient
from .client.mesh_assets import choose_any_asset
from .client.rpc import RpcError
from .config import Assets
from .protocol.poses import FLIP, Struct, make_pose, make_vector, to_array, to_euler_angles, to_rotation_matrix
from .settings_generator import PREFIX

_POSITION_OFFSET = np.array([0.0, 0.0, 3000.0])  # north, east and up
_SCALE_UNIT_M = 0.01
_EPISODE_MODULUS = 50  # episode numbers wrap around, which bounds the marker's size


@dataclass(frozen=True)
class GoalMessage:
    episode: int = 0  # changes with each episode; 0 tells the controller to wait
    heading: float = 0.0  # initial heading, in radians clockwise from north
    goal: FloatArray | None = None  # north, east and altitude in the scenario's frame


class GoalPublisher:
    """Spawns one marker per vehicle. A controller waits until its first goal is published."""

    def __init__(self, client: AirSimClient, assets: Assets, vehicles: Sequence[str]) -> None:
        self._client, self._objects, self._published = client, dict[str, str](), dict[str, tuple[Struct, Struct]]()
        prefix = f"{PREFIX}{secrets.token_hex(4)}"  # Unreal crashes if a destroyed object's name is reused too soon
        with suppress(RpcError):
            asset = choose_any_asset(assets, client.call("simListAssets"))
            for name in vehicles if asset else ():
                request = f"{prefix}_errand_{name}_end", asset, *_encode_message(GoalMessage()), False, False
                self._objects[name] = client.call("simSpawnObject", *request)
        self.is_available = bool(self._objects)

    def publish_goal(self, vehicle: str, message: GoalMessage) -> None:
        """Update the marker. The episode number is written last, so a new episode is never read with an old goal."""
        marker_pose, scale = encoded = _encode_message(message)
        if self.is_available and encoded != self._published.get(vehicle):
            if message.episode:
                self._client.call("simSetObjectPose", self._objects[vehicle], marker_pose, True)
            self._client.call("simSetObjectScale", self._objects[vehicle], scale)
            self._published[vehicle] = encoded

    def remove_markers(self) -> None:
        self._client.call_each("simDestroyObject", [(name,) for name in self._objects.values()])


class ErrandReader:
    def __init__(self, client: AirSimClient, vehicle: str) -> None:
        self._client, self._pattern = client, f"{PREFIX}.*_errand_{re.escape(vehicle)}_end.*"
        self._object: str | None = None

    def read(self) -> GoalMessage | None:
        """Return the vehicle's current message, or None if no referee is running."""
        with suppress(RpcError):
            self._object = self._object or min(self._client.call("simListSceneObjects", self._pattern), default=None)
        if self._object is None:
            return None
        goal_mark, number, _ = np.rint(to_array(self._client.call("simGetObjectScale", self._object)) / _SCALE_UNIT_M)
        marker_pose = self._client.call("simGetObjectPose", self._object)
        if not np.isfinite(position := to_array(marker_pose["position"])).all():
            self._object = None
            return None
        heading = to_euler_angles(to_rotation_matrix(marker_pose["orientation"]))[2]
        return GoalMessage(int(number) - 1, heading, FLIP * position - _POSITION_OFFSET if goal_mark > 1 else None)


def _encode_message(message: GoalMessage) -> tuple[Struct, Struct]:
    position = _POSITION_OFFSET if message.goal is None else _POSITION_OFFSET + message.goal
    number = message.episode and message.episode % _EPISODE_MODULUS + 1
    scale = np.array([1 + (message.goal is not None), number + 1, 1]) * _SCALE_UNIT_M
    return make_pose(FLIP * position, (0, 0, message.heading)), make_vector(scale)
