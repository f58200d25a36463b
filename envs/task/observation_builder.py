"""From a simulator's reading to each UAV's observation, with simulated noise."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arrays import Array, cast_like, make_read_only, to_numpy
from ...core.errors import SkysweepError
from ..readings import Reading
from ..scene.scenario import AgentGroup
from ..sensors import Own, Sensor
from ..sensors.base import Signal
from ..sensors.sensor_set import Observation, SensorSet
from ..state import State
from .user_calls import UserCalls, name_errors, supports_tensors


@dataclass(frozen=True)
class _Channel:
    """One sensor of one group."""

    group: AgentGroup
    name: str
    sensor: Sensor
    source: str | None  # its key in a `Reading`
    signal: Signal | None


class ObservationBuilder:
    def __init__(
        self,
        groups: Sequence[tuple[AgentGroup, SensorSet]],
        state: State,
        user_calls: UserCalls,
        zeroed: Collection[str],
        seed: int,
    ) -> None:
        self._state, self._user_calls, self._channels = state, user_calls, list[_Channel]()
        self.observations: dict[str, Observation] = {}
        self.reseed(seed)
        for group, sensor_set in groups:
            self.observations[group.name] = {
                name: state.backend.make_zeros((state.shape[0], group.count, *spec.shape), spec.dtype)
                for name, spec in sensor_set.specs.items()
            }
            for name, sensor in sensor_set.sensors.items():
                if sensor.needs_goal and not state.has_goals and name not in zeroed:
                    raise SkysweepError(f"sensors.{name}: the mission gives no goal; remove this sensor")
                if name not in zeroed:
                    is_portable = supports_tensors(sensor)
                    signal = (
                        sensor.simulate(state) if is_portable else user_calls.call(f"sensors.{name}", sensor.simulate)
                    )
                    self._channels.append(_Channel(group, name, sensor, sensor_set.sources.get(name), signal))
        self._channels.sort(key=lambda channel: bool(getattr(channel.sensor, "carries", None)))  # after what they carry
        state.observations = self.observations

    def reseed(self, seed: int) -> None:
        self._host_rng = np.random.default_rng([seed, 2])
        self.rng = self._state.backend.make_generator([seed, 3])

    def observe(self, reading: Reading, estimates: tuple[Array, Array], mask: Array, may_overwrite_all: bool) -> None:
        """Update the rows in `mask`. If the other rows hold nothing of use, no rows need to be selected."""
        state, own_states = self._state, dict[tuple[str, bool], Own]()
        known = *estimates, state.goals, state.box, cast_like(state.steps, state.position) * state.site.step_s
        for channel in self._channels:
            uavs, observation = channel.group.agents, self.observations[channel.group.name]
            is_batched = may_overwrite_all and supports_tensors(channel.sensor)
            rows = None if is_batched else np.nonzero(to_numpy(mask[:, uavs]))
            if rows is not None and not len(rows[0]):
                continue
            if (key := (channel.group.name, is_batched)) not in own_states:
                own_states[key] = Own(*(_select_rows(array[:, uavs], rows) for array in known))
            raw = self._read_raw(channel, reading)
            raw = None if raw is None else _select_rows(raw[:, uavs], rows)
            previous = observation[channel.name]
            if rows is None:
                values = channel.sensor.observe(raw, own_states[key])
                values = channel.sensor.disturb(values, channel.group.scenario, self.rng)
                values = state.xp.astype(values, previous.dtype, copy=previous.ndim < 5)  # images are large
                observation[channel.name] = values.reshape(previous.shape)
            else:
                merged = to_numpy(previous).copy() if previous.ndim < 5 else to_numpy(previous)
                merged[rows] = self._observe_on_host(channel, raw, own_states[key], previous.shape[2:])
                observation[channel.name] = state.backend.from_numpy(merged)

    def _read_raw(self, channel: _Channel, reading: Reading) -> Array | None:
        if channel.signal is None:
            return reading[channel.source] if channel.source else None
        if supports_tensors(channel.sensor):
            return channel.signal(self._state, self.rng)
        return self._user_calls.call(f"sensors.{channel.name}", channel.signal, self._host_rng)

    def _observe_on_host(self, channel: _Channel, raw: Any, own: Own, shape: tuple[int, ...]) -> Array:
        name = f"sensors.{channel.name}"
        if not supports_tensors(channel.sensor):
            self._user_calls.register(name)
        with name_errors(name):
            values = np.asarray(channel.sensor.observe(raw, own))
        if values.shape != (expected := (len(own.position), *shape)):
            raise SkysweepError(f"{name}: expected the shape {expected} from its spec, got {values.shape}")
        if values.dtype.kind not in "biuf":
            raise SkysweepError(f"{name}: expected numbers, got values of type {values.dtype}")
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise FloatingPointError(f"{name}: the observation is not finite")
        values = values if values.flags.writeable else values.copy()
        return channel.sensor.disturb(values, channel.group.scenario, self._host_rng)


def _select_rows(array: Array, rows: tuple[Any, ...] | None) -> Array:
    """Merge the env and UAV axes. Selected rows are a read-only copy on the host."""
    return array.reshape(-1, *array.shape[2:]) if rows is None else make_read_only(to_numpy(array)[rows])
