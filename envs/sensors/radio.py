"""Sensors of other UAVs: a radio that has a range, loses messages and delays them, and direct sight."""

import math
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat

from ...core.arrays import Array, Generator, cast_like, copy_where, get_namespace
from ...core.errors import SkysweepError
from ..config.scene_config import Site
from ..config.specs import Spec
from ..geometry.transforms import compute_norms, to_heading
from ..state import Among, State
from .base import Own, Sensor, Signal

_KINEMATIC_VALUES = 6  # a message starts with the sender's position and velocity


class NeighbourSensor(Sensor):
    """A set with a row for each UAV sensed: 1, then its offset and its relative velocity, then its distance."""

    neighbours: int = Field(6, ge=1, le=32)
    """It senses up to this many, the nearest."""
    range_m: PositiveFloat = 12
    """Farther UAVs are not sensed."""
    among: Among = "own"
    """It senses the UAVs of its `own` group, those of the `others`, or `all`."""
    frame: Literal["world", "heading"] = "world"
    """North, east and up, or forward, right and up."""
    scale_m: PositiveFloat | None = None
    """The network divides offsets by this, or by a third of `range_m`. Set it if a long range must resolve metres."""

    def spec(self, site: Site) -> Spec:
        offset = self.scale_m or self.range_m / 3
        scale = (1.0, *[offset] * 3, 4.0, 4.0, 2.0, offset, *self.get_payload_scale(site))
        return Spec((self.neighbours, len(scale)), "set", unit="m, m/s", scale=scale)

    def get_payload_scale(self, site: Site) -> tuple[float, ...]:
        """Return the scale of each value that a row has after the distance."""
        return ()

    def observe(self, raw: Array, own: Own) -> Array:
        """The raw rows are 1 if a UAV was sensed, then its position, its velocity and any payload."""
        xp, is_sensed, end = get_namespace(raw), raw[..., :1], 1 + _KINEMATIC_VALUES
        relative = raw[..., 1:end] - cast_like(xp.concat([own.position, own.velocity], axis=1), raw)[:, None]
        offset, velocity = relative[..., :3], relative[..., 3:]
        if self.frame == "heading":
            offset, velocity = (to_heading(vectors, own.yaw[:, None]) for vectors in (offset, velocity))
        return (
            xp.concat([is_sensed, offset, velocity, compute_norms(offset)[..., None], raw[..., end:]], axis=-1)
            * is_sensed
        )

    def disturb(self, values: Array, site: Site, rng: Generator) -> Array:
        if self.noise:
            values[..., 1:] = super().disturb(values[..., 1:], site, rng) * values[..., :1]
        return values


class RadioSensor(NeighbourSensor):
    """Messages from other UAVs. Each gives its sender's offset, relative velocity and distance."""

    supports_tensors: ClassVar[bool] = True

    loss: float = Field(0, ge=0, le=1)
    """The probability that a message is lost."""
    delay_steps: int = Field(0, ge=0, le=20)
    """A message was sent this many steps ago."""
    carries: str | None = None
    """A message also holds the sender's reading of the sensor with this name, or zeros if it has no such sensor."""
    payload_scale: tuple[float, ...] = ()
    """The network divides each carried value by this. By default it is the carried sensor's own scale."""

    def get_payload_scale(self, site: Any) -> tuple[float, ...]:
        if not self.carries or self.payload_scale:
            return self.payload_scale
        sensors = [group.scenario.sensors.get(self.carries) for group in getattr(site, "agent_groups", ())]
        specs = {sensor.spec(site) for sensor in sensors if sensor and not getattr(sensor, "carries", None)}
        if len(specs) != 1 or (spec := specs.pop()).form == "image":
            raise SkysweepError(
                f"sensors.{self.kind}.carries: expected one kind of sensor that is no image and carries nothing "
                f"itself, got {self.carries!r}"
            )
        return tuple(np.broadcast_to(spec.scale, spec.shape).ravel().tolist())

    def bind(self, site: Site) -> Self:
        return self.model_copy(update={"payload_scale": self.get_payload_scale(site)})

    def simulate(self, state: State) -> Signal:
        xp, width = state.xp, _KINEMATIC_VALUES + len(self.payload_scale)
        history = state.backend.make_zeros((*state.shape, self.delay_steps + 1, width), np.float32)  # the latest first
        payload = state.backend.make_zeros((*state.shape, len(self.payload_scale)))

        def receive_messages(state: State, rng: Generator) -> Array:
            for name, agents in state.groups.items():
                if (reading := state.observations[name].get(self.carries or "")) is not None:
                    payload[:, agents] = reading.reshape(*reading.shape[:2], -1)
            sent = cast_like(xp.concat([state.position, state.velocity, payload], axis=-1), history)
            if self.delay_steps:
                copy_where(history, xp.concat([sent[:, :, None], history[:, :, :-1]], axis=2), state.moved)
                copy_where(history, sent[:, :, None], state.steps == 0)
                sent = history[:, :, -1]
            senders, _ = state.neighbours(self.neighbours, self.range_m, self.among)
            return _make_rows(
                state, sent, senders, (senders >= 0) & (rng.random(senders.shape, np.float32) >= self.loss)
            )

        return receive_messages


class SightSensor(NeighbourSensor):
    """The other UAVs that are in range and in the field of view, and that no solid hides."""

    supports_tensors: ClassVar[bool] = True

    among: Among = "others"
    """It senses the UAVs of its `own` group, those of the `others`, or `all`."""
    fov_deg: float = Field(360, gt=0, le=360)
    """The horizontal field of view, about the heading."""

    def simulate(self, state: State) -> Signal:
        xp = state.xp

        def find_visible(state: State, rng: Generator) -> Array:
            offset = to_heading(state.position[:, None] - state.position[:, :, None], state.yaw[..., None])
            in_view = abs(xp.atan2(offset[..., 1], offset[..., 0])) <= math.radians(self.fov_deg) / 2
            distance = compute_norms(offset)
            pairs = in_view & (distance < self.range_m) & state.present[:, None] & state.get_pair_mask(self.among)
            distance = xp.where(state.find_line_of_sight(pairs), distance, np.inf)
            padding = state.backend.make_zeros((*state.shape, self.neighbours)) + np.inf
            distance = xp.concat([distance, padding], axis=-1)
            nearest = xp.argsort(distance, axis=-1)[..., : self.neighbours]
            is_visible = xp.take_along_axis(distance, nearest, axis=-1) < np.inf
            kinematics = xp.astype(xp.concat([state.position, state.velocity], axis=-1), xp.float32)
            return _make_rows(state, kinematics, nearest * is_visible, is_visible)

        return find_visible


def _make_rows(state: State, values: Array, indices: Array, is_sensed: Array) -> Array:
    flags = cast_like(is_sensed, values)[..., None]
    return state.xp.concat([flags, state.of_teammates(values, indices) * flags], axis=-1)
