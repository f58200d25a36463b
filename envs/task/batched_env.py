"""A batch of environments above any simulator. It keeps the masks and counts, and knows no particular mission."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...core.arrays import NUMPY, Array, Backend, cast_like, clip, copy_where, get_constant, may_have_any, to_numpy
from ...core.errors import SkysweepError
from ..detection import BatchedDetector, Detector, GroundTruthDetector, as_batched
from ..geometry.bounding_boxes import select_largest_box, to_box_values
from ..geometry.collision_checks import CollisionChecker
from ..layouts.layout import Layout, draw_layout
from ..readings import ATTITUDE, Reading, Status
from ..scene.solids import Solids
from ..scene.task_config import EACH_BOX, TaskConfig
from ..simulator import SimulatorFactory
from ..simulators.embedded.simulator import EmbeddedSimulator
from .command_dispatch import CommandDispatcher, require_method
from .episode_listing import list_episodes
from .episode_sampler import EpisodeSampler
from .episode_statistics import REACHED, EpisodeCounter, Sums
from .layout_pool import LayoutPool
from .mission_runner import MissionRunner
from .observation_builder import ObservationBuilder
from .reading_checks import ReadingChecker
from .results import Episode, Seed, StepResult
from .scene_geometry import SceneGeometry, make_state
from .user_calls import UserCalls

__all__ = ["Episode", "Seed", "StepResult", "Task", "TaskConfig"]

_READY, _LOST = int(Status.READY), int(Status.LOST)


class Task:
    """Many environments of one scenario, as arrays of (worlds, uavs, ...).

    Call `begin` for each environment, or `enable_auto_reset` once, and then `step`. An environment spends one step on
    showing its first observation. With `device`, the arrays are float32 torch tensors there, and a step with
    automatic resets never waits for that device.
    """

    def __init__(
        self,
        config: TaskConfig,
        env_count: int,
        detector: Detector | BatchedDetector | None = None,
        simulators: SimulatorFactory = EmbeddedSimulator,
        noise_seed: int = 0,
        device: str | None = None,
    ) -> None:
        self.config, self.scenario, self.backend = config, config.scenario, Backend(device)
        self.groups, scenario, zeros = config.scenario.agent_groups, config.scenario, self.backend.make_zeros
        self._detector = as_batched(detector or GroundTruthDetector()) if config.detects else None
        self._sensors = config.sensors(self._detector.colour_px if self._detector else 0)
        options: dict[str, Any] = {"backend": self.backend} if device else {}
        simulator: Any = simulators(scenario, env_count, self._sensors, **options)
        self._simulator = simulator
        try:
            # A subclass may override any method, so it is driven through the `Simulator` protocol alone.
            self.is_batched = type(simulator) is EmbeddedSimulator
            self._geometry = SceneGeometry(
                simulator.solids if self.is_batched else Solids(env_count, mesh=scenario.load_mesh())
            )
            self.state = state = make_state(config, env_count, self._geometry, self.backend)
            self._user_calls = UserCalls(
                state, lambda: make_state(config, env_count, self._geometry.on_host(self.backend))
            )
            self._mission = MissionRunner(config, state, self._user_calls)
            self._commands = CommandDispatcher(self.groups, state, self._simulator, self._user_calls)
            first_layout = draw_layout(scenario, 0)
            self._check_simulator(first_layout)
            sensor_sets = [(group, config.get_sensor_set(group)) for group in self.groups]
            self._observer = ObservationBuilder(sensor_sets, state, self._user_calls, config.zeroed, noise_seed)
        except BaseException:
            self._simulator.close()
            raise
        self.shape, self.outcomes, self.action_spec = state.shape, state.outcomes, self.groups[0].scenario.action.spec()
        self.reward_names = self._mission.reward_names
        self.weighted_reward_names = [self.reward_names[index] for index in self._mission.weighted_rewards]
        self.simulator_metrics: dict[str, float] = {}
        self._hazards, self._reading_checker = CollisionChecker(scenario, self.backend), ReadingChecker(self._sensors)
        self._moving_count = first_layout.moving
        self._estimates, self._has_attitude = (state.position, state.motion), False
        self._seeds: list[Seed] = [0] * env_count
        self._starting, self._done = zeros(env_count, bool), zeros(env_count, bool)
        self._active, self._acting = zeros(self.shape, bool), zeros(self.shape, bool)
        self._returns = zeros((len(self.weighted_reward_names), *self.shape))
        self._pool: LayoutPool | None = None
        self._auto_seeds: Iterator[Seed] | None = None
        self._counter: EpisodeCounter | None = None
        self._layouts = EpisodeSampler(scenario)
        self._refreshed_at = 0  # the pool's count of resets at its last refresh

    @property
    def position(self) -> Array:
        """The true state is for scoring and drawing. No policy may see it."""
        return self.state.position

    @property
    def rng(self) -> Any:
        """The generator of all noise in a step."""
        return self._observer.rng

    @property
    def is_capturable(self) -> bool:
        """Whether a step stays on the device, as is known after the first one."""
        uses_host_detector = self._detector is not None and self._detector.runs_on_host
        return self._pool is not None and not self._user_calls.names and not uses_host_detector

    @property
    def storage_version(self) -> int:
        """Changes whenever an array that a step uses is reallocated."""
        return self._pool.version if self._pool else 0

    def get_aims(self) -> Array:
        return self.evaluate(self.scenario.mission.aims)

    def get_attitude(self) -> Array:
        """Return the true roll, pitch and yaw (worlds, uavs, 3). Roll and pitch are NaN if the simulator has none."""
        if isinstance(self._simulator, EmbeddedSimulator):
            return self._simulator.fleet.motion[..., ATTITUDE : ATTITUDE + 3]
        attitude = self.state.motion[..., ATTITUDE : ATTITUDE + 3]
        return attitude if self._has_attitude else attitude * (np.nan, np.nan, 1)

    def evaluate(self, function: Any) -> Array:
        """Return `function(state)` for a function that calls the mission, which may need a NumPy state."""
        return self._mission.evaluate(function)

    def begin(self, world: int, seed: Seed) -> None:
        """Start the episode of `seed` in one environment."""
        layout, rng = self._layouts.draw(seed)
        mask = self.backend.from_numpy(np.arange(self.shape[0]) == world)
        if self.backend.device is None:
            self._simulator.reset(world, layout)
            if not self.is_batched:
                self._geometry.solids.reset(world, layout)
            self.state.reset_env(world, layout)
            if not self._mission.has_live_begin:
                self.scenario.mission.begin(self.state, world, layout, rng)
        else:
            self._pool = self._pool or self._make_pool(1)
            self._pool.refresh([(layout, rng)])
            self._pool.reset(mask)
        self._mission.begin(world, layout, rng)
        self._seeds[world] = seed
        self._mark_started(mask)

    def enable_auto_reset(self, seed_prefix: tuple[int, ...], pool_size: int) -> None:
        """Start a new episode wherever one has ended, and count episodes in place of listing them.

        The embedded simulator takes its layouts from a pool, which `refresh_layouts` keeps fresh.
        """
        self._auto_seeds = ((*seed_prefix, index) for index in itertools.count(1))
        self._counter = EpisodeCounter(self.scenario.max_steps, self.shape[0], self.backend)
        self._done[...] = True
        if self.is_batched:
            self._pool = self._make_pool(pool_size)
            self._pool.refresh([self._layouts.draw(seed) for seed in itertools.islice(self._auto_seeds, pool_size)])

    def refresh_layouts(self, max_count: int) -> float:
        """Replace up to `max_count` of the layouts used since the last call. Return a layout's mean uses so far."""
        if not (self._pool and self._auto_seeds):
            return 1.0
        reset_count = self._pool.reset_count
        reuse = max(1.0, reset_count / self._pool.draw_count)
        count, self._refreshed_at = min(reset_count - self._refreshed_at, max_count, self._pool.size), reset_count
        if count:
            self._pool.refresh([self._layouts.draw(seed) for seed in itertools.islice(self._auto_seeds, count)])
        return reuse

    def pop_episode_sums(self) -> Sums:
        """Return what has been counted since the last call."""
        return self._counter.pop_sums() if self._counter else {}

    def reseed_noise(self, seed: int) -> None:
        """Seed the noise of the sensors and the detector."""
        self._observer.reseed(seed)
        if self._detector:
            self._detector.reset_state()

    def deactivate_agent(self, agent_index: int, min_step_count: int) -> None:
        """Deactivate `agent_index` in each env where it has taken `min_step_count` steps and another agent is active.

        The agent gets no outcome, and does not count towards success.
        """
        acting = self._acting
        leaving = (
            acting[:, agent_index] & (self.state.steps[:, agent_index] >= min_step_count) & (acting.sum(axis=1) > 1)
        )
        self._active[:, agent_index] &= ~leaving
        acting[:, agent_index] &= ~leaving

    def step(self, actions: Array | Mapping[str, Array] | None = None) -> StepResult:
        """Apply `actions` (worlds, uavs, *action_spec.shape), or such an array for each group by its name.

        Only the rows of acting UAVs are read.
        """
        state = self.state
        if self._auto_seeds and may_have_any(self._done):
            self._reset_finished()
        if actions is not None:
            self._apply_actions(actions)
        reading = self._simulator.read()
        self.simulator_metrics = reading.metrics
        is_ready, is_running = reading.status == _READY, self._active.any(axis=1)
        lost, started = is_running & (reading.status == _LOST), self._starting & is_ready
        present = self._active & is_ready[:, None]
        updated = present & ~self._acting
        moved = updated & ~started[:, None]
        state.present[...], state.moved[...] = present, moved
        if not self.is_batched or not self._auto_seeds:
            self._reading_checker.check(reading.to_host(), to_numpy(updated), to_numpy(started))
        if may_have_any(updated):
            self._update_state(reading, updated)
            outcome, reward_terms = self._score_step()
            may_overwrite_all = self.is_batched and (actions is not None or bool(self._auto_seeds))
            self._observer.observe(reading, self._estimates, updated, may_overwrite_all)
        else:
            outcome, reward_terms = np.zeros(self.shape, np.int64), np.zeros_like(self._returns)

        self._starting &= ~is_ready
        self._active &= outcome == 0
        self._acting[...] = acting = self._active & is_ready[:, None]
        self._done[...] = is_running & ~self._active.any(axis=1)
        if self._counter:
            self._count_episodes(self._counter)
        finished = [] if self._counter else list_episodes(state, self._mission, self._done, self._seeds, self._returns)
        for env_index in () if self.is_batched else np.flatnonzero(lost).tolist():
            self.begin(env_index, self._seeds[env_index])
        observations = {name: dict(observation) for name, observation in self._observer.observations.items()}
        lapsed = None if reading.lapsed is None else reading.lapsed & moved & (outcome == 0)
        reward = reward_terms.sum(axis=0)
        observation = {
            f"{group}/{name}": array for group in observations for name, array in observations[group].items()
        }
        observation = observation if self.scenario.groups else observations[self.groups[0].name]
        return StepResult(
            observation, observations, acting, moved, reward, reward_terms, outcome, started, lost, finished, lapsed
        )

    def close(self) -> None:
        self._simulator.close()

    def _check_simulator(self, layout: Layout) -> None:
        if self.scenario.mesh and not getattr(self._simulator, "supports_mesh", False):
            raise SkysweepError("scenario.mesh: this simulator cannot load a 3D model; use embedded or mujoco")
        if layout.moving:
            require_method(self._simulator, "move")
        starts_in_motion = layout.velocities is not None or layout.tilts is not None
        if starts_in_motion and not any(hasattr(self._simulator, name) for name in ("fleet", "can_start_in_motion")):
            raise SkysweepError("the simulator cannot start a UAV in motion, as this mission does; choose another")

    def _make_pool(self, size: int) -> LayoutPool:
        simulator = self._simulator.make_staging_copy(size)
        state = make_state(self.config, size, SceneGeometry(simulator.solids), NUMPY)
        begin = None if self._mission.has_live_begin else self.scenario.mission.begin
        return LayoutPool((self.state, self._simulator), (state, simulator), begin)

    def _mark_started(self, mask: Array) -> None:
        self._starting |= mask
        self._active |= mask[:, None]
        self._acting &= ~mask[:, None]
        self._returns *= ~mask[:, None]

    def _reset_finished(self) -> None:
        assert self._auto_seeds
        if not self._pool:
            for env_index in np.flatnonzero(self._done).tolist():
                self.begin(env_index, next(self._auto_seeds))
            return
        slots = self._pool.reset(self._done)
        if self._mission.has_live_begin:
            for env_index, slot in enumerate(to_numpy(slots).tolist()):
                if slot >= 0:
                    self._mission.begin(env_index, *self._pool.get_layout(slot))
        self._mark_started(self._done)

    def _apply_actions(self, actions: Array | Mapping[str, Array]) -> None:
        state, acting = self.state, self._acting
        self._commands.store_actions(actions, acting, checks_values=not self._auto_seeds)
        stepping = acting.any(axis=1)
        self._mission.run_hook("advance", stepping)
        if self._moving_count:
            self._simulator.move(poses := state.poses[:, : self._moving_count])
            if not self.is_batched:
                self._geometry.solids.move(poses, stepping)
        self._commands.send(self._estimates, state.xp.asarray(acting, copy=True))
        acting[...] = False

    def _update_state(self, reading: Reading, updated: Array) -> None:
        """Bring the true state of the UAVs in `updated` up to date."""
        state, path = self.state, reading.path
        state.position_before[...] = state.position
        copy_where(state.position, reading.position, updated)
        if reading.motion is not None:
            copy_where(state.motion, reading.motion, updated)
            self._has_attitude = True
        else:
            last_leg, leg_count = path[:, :, -1] - path[:, :, -2], path.shape[2] - 1
            copy_where(state.velocity, last_leg * (leg_count / self.scenario.step_s), updated)
        if self._detector:
            if (each_box := reading[EACH_BOX]) is not None:
                reading.true_boxes = select_largest_box(each_box.reshape(state.true_boxes.shape))
            true_boxes = reading["true_boxes"] if each_box is None else each_box
            copy_where(state.true_boxes, true_boxes.reshape(state.true_boxes.shape), updated)
            state.box_before[...] = state.box
            copy_where(state.box, to_box_values(self._detector.detect_all(reading, updated, self.rng)), updated)
        state.steps += state.moved
        state.contact[...] = contact = reading.contact & state.moved
        state.clear_derived()
        if (allowed := self._mission.find_allowed_contacts()) is not None:
            contact = contact & ~allowed
        fraction = state.xp.ones_like(state.yaw)
        if reading.contact_fraction is not None:
            fraction[...] = reading.contact_fraction
        state.hazard[...] = self._hazards(path, contact, state.moved, fraction)
        if may_have_any(has_crashed := state.hazard != 0):
            copy_where(state.position, _interpolate_path(path, fraction), has_crashed)
        state.clear_derived()
        if (sensed := reading.sensed) is not None:
            self._estimates = sensed[..., :3], sensed[..., 3:]

    def _score_step(self) -> tuple[Array, Array]:
        self._mission.run_hook("update")
        outcome = self._mission.compute_outcomes()
        self.state.outcome += outcome
        reward_terms = self._mission.compute_rewards()
        self._returns += reward_terms
        self._mission.run_hook("retarget")
        return outcome, reward_terms

    def _count_episodes(self, counter: EpisodeCounter) -> None:
        state, xp, done = self.state, self.state.xp, self._done
        ages = clip(xp.max(state.steps, axis=1), None, self.scenario.max_steps)
        counter.count(REACHED, ages, state.stepped)
        if may_have_any(done):
            success = [self._mission.compute_success(done), *self._mission.compute_group_success().values()]
            counter.count_episodes(ages, done, state, success, self._returns, self._mission.compute_figures(done))


def _interpolate_path(path: Array, fraction: Array) -> Array:
    """Return the points (worlds, uavs, 3) at `fraction` of each path's duration."""
    point_count = path.shape[2]
    distances = abs(fraction[..., None] * (point_count - 1) - get_constant(tuple(range(point_count)), fraction))
    return (clip(1 - distances, 0)[..., None, :] @ cast_like(path, fraction))[..., 0, :]
