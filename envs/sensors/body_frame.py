"""Sensors in the body's forward, right and up axes, which stay meaningful at any attitude."""

from typing import ClassVar

from ...core.arrays import Array, get_namespace
from ...core.errors import SkysweepError
from ..config.scene_config import Site
from ..config.specs import Spec
from ..geometry.transforms import to_heading
from ..readings import ATTITUDE, BODY_RATES
from ..state import State
from .base import Own, Sensor, Signal


def compute_body_axes(motion: Array) -> Array:
    """Return (n, 3, 3). Its columns are the body's forward, right and up axes along north, east and up."""
    xp, angles = get_namespace(motion), motion[:, ATTITUDE : ATTITUDE + 3].T
    (sr, sp, sy), (cr, cp, cy) = xp.sin(angles), xp.cos(angles)
    north = cp * cy, sr * sp * cy - cr * sy, -cr * sp * cy - sr * sy
    east = cp * sy, sr * sp * sy + cr * cy, sr * cy - cr * sp * sy
    return xp.stack([*north, *east, sp, -sr * cp, cr * cp], axis=1).reshape(-1, 3, 3)


class BodyMotionSensor(Sensor):
    """The velocity and the world's up direction in the body's axes, then the roll, pitch and yaw rates."""

    supports_tensors: ClassVar[bool] = True
    needs_position: ClassVar[bool] = False

    def spec(self, site: Site) -> Spec:
        return Spec((9,), unit="m/s, 1, rad/s", scale=(5.0,) * 3 + (0.6,) * 3 + (5.0, 5.0, 2.0))

    def observe(self, raw: None, own: Own) -> Array:
        axes = compute_body_axes(own.motion)
        parts = (own.velocity[:, None] @ axes)[:, 0], axes[:, 2], own.motion[:, BODY_RATES : BODY_RATES + 3]
        return get_namespace(axes).concat(parts, axis=1)


class GateSensor(Sensor):
    """The next two gates of a race, as six vectors.

    In the body's axes: the offset to the next gate, the offset from there to the one after, and their two headings.
    In the next gate's forward, right and up axes: the offset to it again, and the UAV's velocity.
    """

    supports_tensors: ClassVar[bool] = True

    def spec(self, site: Site) -> Spec:
        return Spec((18,), unit="m, m/s", scale=(3.0,) * 3 + (6.0,) * 3 + (0.6,) * 6 + (4.0, 2.0, 1.0, 5.0, 5.0, 3.0))

    def simulate(self, state: State) -> Signal:
        if "gates" not in state.memory:
            raise SkysweepError("sensors.gates: the mission has no gates; expected the `race` mission")
        return lambda state, rng: state.memory["gates"]

    def observe(self, raw: Array, own: Own) -> Array:
        """`raw` is (n, 2, 4): each gate's north, east, altitude and heading."""
        xp, headings, offset = get_namespace(raw), raw[..., 3], raw[:, :1, :3] - own.position[:, None]
        normals = xp.stack([xp.cos(headings), xp.sin(headings), xp.zeros_like(headings)], axis=-1)
        in_body = xp.concat([offset, raw[:, 1:, :3] - raw[:, :1, :3], normals], axis=1) @ compute_body_axes(own.motion)
        in_gate = to_heading(xp.concat([offset, own.velocity[:, None]], axis=1), headings[:, :1])
        return xp.concat([in_body, in_gate], axis=1).reshape(-1, 18)
