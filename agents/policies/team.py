"""A team's policies, and the directory in which users keep them."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from ...core.errors import SkysweepError
from ...core.formats import make_damaged_error
from ...envs.sensors.sensor_set import EnvObservation
from ...envs.task.scene_geometry import make_state
from ..baselines import Script
from ..config.ppo import FfPpoConfig
from ..config.rl_trial import PolicyGroup, RlTrialConfig
from ..config.rllib import RllibConfig
from ..networks.critics import compute_critic_inputs
from ..networks.policy import Policy
from .inference_state import InferenceState, as_batch
from .signature import ACTIONS, FORMAT, MANIFEST, ArraySpec, PolicySignature, get_input_names
from .stored_code import import_stored_code

WEIGHTS, DETECTOR, CITY = "team.safetensors", "detector", "city.geojson"
MESH = "mesh.safetensors"  # in metres with z up, so it needs no `mesh_options`
Weights = dict[str, Tensor]  # keyed `<policy>.<parameter>`
Seen = Mapping[str, ArrayLike]  # one UAV's observation, by sensor


class Team[C: RlTrialConfig]:
    """The policies of all UAVs. `skysweep.load` returns one."""

    def __init__(self, config: C) -> None:
        self.config, self.groups = config, config.policy_groups
        self.policy_names = [name for group in self.groups for name in group.policy_names]  # by UAV
        self.directory: Path | None = None  # that it was loaded from
        self.policies: Any = torch.nn.ModuleDict()
        self._states: dict[int, InferenceState] = {}
        self._sensor_specs = {group.name: group.config.scenario.observation_specs for group in self.groups}
        for group in self.groups:
            make_policy = _get_policy_factory(group.config) if group.distinct_policy_names else torch.nn.Module
            for name in group.distinct_policy_names:
                if hasattr(self.policies, name):
                    raise SkysweepError(f"scenario.groups: expected a name that torch does not reserve, got {name!r}")
                with torch.random.fork_rng(devices=[]):
                    seeds = np.random.SeedSequence([config.seed, len(self.policies)])
                    torch.manual_seed(int(seeds.generate_state(1)[0]))
                    self.policies[name] = make_policy()

    @property
    def script(self) -> Script | None:
        """The script of the first group, if the team has no policy at all."""
        return None if len(self.policies) else self.groups[0].script

    def get_group(self, uav: int) -> PolicyGroup[C]:
        """Shared weights fly a team of any size, so a UAV past the end belongs to the last group."""
        return next((group for group in self.groups if uav < group.agents.stop), self.groups[-1])

    def policy(self, uav: int) -> Policy:
        """In a team that RLlib trained, it has only the methods that act."""
        group = self.get_group(uav)
        if group.script:
            raise SkysweepError(f"that run is the script {group.script.kind}, which has no network; name a trained run")
        return self.policies[group.policy_names[0 if group.config.network.shared else uav - group.agents.start]]

    @overload
    def act(self, observations: Mapping[str, Seen], /, *, first: ArrayLike = False) -> dict[str, NDArray[Any]]: ...
    @overload
    def act(self, observation: Seen, /, *, first: ArrayLike = False) -> NDArray[Any]: ...
    @overload
    def act(self, uav: int | str, observation: Seen, /, *, first: ArrayLike = False) -> NDArray[Any]: ...

    def act(self, uav: Any, /, *observation: Any, first: ArrayLike = False) -> Any:
        """Return actions without exploration, for observations as the envs give them, single or in a batch.

        It takes a UAV and its observation, a mapping of UAVs to theirs, or the observation of a lone policy. Frames are
        stacked and memory is kept from call to call. Both start afresh at an env's first observation of an episode,
        where `first` is set, and after `forget`.
        """
        if isinstance(uav, Mapping) and all(isinstance(value, Mapping) for value in uav.values()):
            return {name: self._act_for(self._parse_uav(name), value, first) for name, value in uav.items()}
        if isinstance(uav, Mapping):
            if len(self.policies) > 1:
                raise SkysweepError('act: each UAV has its own policy, so name one, as in act("uav_0", observation)')
            return self._act_for(0, uav, first)
        if len(observation) != 1 or not isinstance(observation[0], Mapping):
            sensors = ", ".join(self.policy(self._parse_uav(uav)).specs)
            raise SkysweepError(f"act: expected the UAV, then one mapping with the keys {sensors}")
        return self._act_for(self._parse_uav(uav), observation[0], first)

    def _act_for(self, uav: int, observation: Seen, first: ArrayLike) -> NDArray[Any]:
        group, policy = self.get_group(uav), self.policy(uav)
        specs = {name: self._sensor_specs[group.name][name] for name in policy.specs}
        frames = group.config.network.stacked
        arrays, batch = as_batch(observation, specs)
        if isinstance(observation, EnvObservation) and np.size(first) in (1, np.size(observation.first)):
            first = np.logical_or(np.ravel(first), np.ravel(observation.first))
        count, state = math.prod(batch), self._states.get(uav)
        if state is None or len(state.memory) != count:
            if state and (frames > 1 or policy.memory) and not np.all(first):
                raise SkysweepError(
                    f"act: got {count} observations in {len(state.memory)} flights; call forget() first"
                )
            state = self._states[uav] = InferenceState(specs, frames, policy.memory_width, count)
        actions, state.memory = self.step(uav, state.push(arrays, first), state.memory)
        return actions.reshape(batch + policy.action.shape)

    def _parse_uav(self, uav: int | str) -> int:
        number, size = str(uav).removeprefix("uav_"), len(self.policy_names)
        if not number.isdecimal() or (int(number) >= size and not self.groups[-1].config.network.shared):
            raise SkysweepError(f"act: {uav!s:.40} is no UAV of this team, which has uav_0 to uav_{size - 1}")
        return int(number)

    def step(
        self, uav: int, observation: Mapping[str, ArrayLike], memory: ArrayLike | None = None
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the actions and the next memory (n, width), for observations whose frames are stacked already."""
        policy = self.policy(uav)
        arrays = {name: np.array(observation[name], s.dtype).reshape(-1, *s.shape) for name, s in policy.specs.items()}
        blank = np.zeros((len(next(iter(arrays.values()))), policy.memory_width))
        before = torch.from_numpy(np.array(blank if memory is None else memory, np.float32))
        with torch.no_grad():
            head, _, after = policy(policy.prepare({k: torch.from_numpy(v) for k, v in arrays.items()}), before)
        return policy.get_deterministic_action(head).numpy(), after.numpy()

    def get_signature(self, uav: int) -> PolicySignature:
        """Return the names, shapes and types of the inputs and the output of that UAV's policy."""
        policy, names = self.policy(uav), get_input_names(self.get_group(uav).config.scenario.sensors)
        inputs = {sensor: ArraySpec.of(names[sensor], spec) for sensor, spec in policy.specs.items()}
        return PolicySignature(inputs=inputs, action=ArraySpec.of(ACTIONS, policy.action), memory=policy.memory_width)

    @property
    def interface(self) -> PolicySignature:
        """The signature of the first group that has policies."""
        return self.get_signature(next((group.agents.start for group in self.groups if not group.script), 0))

    def forget(self) -> None:
        """Reset the frame stacks and the recurrent state, as at an episode's first step."""
        self._states.clear()

    def weights(self) -> Weights:
        """Return a CPU copy of all parameters, by name."""
        return {name: value.detach().cpu().clone() for name, value in self.policies.state_dict().items()}

    def stack_weights(self, group: PolicyGroup[C]) -> Tensor:
        """Return the group's parameters as (policies, parameters)."""
        vectors = [parameters_to_vector(self.policies[name].parameters()) for name in group.distinct_policy_names]
        return torch.stack(vectors).detach()

    def set_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load a result of `weights`."""
        self.policies.load_state_dict(weights)

    def copy_weights_from(self, other: Team, group_names: Collection[str] | None = None) -> None:
        """Take another team's weights for the named groups, by default for all that have policies.

        A larger group goes through the other's UAVs again, and a shared policy takes the first UAV's weights.
        """
        for group in self.groups:
            if group.script or (group_names is not None and group.name not in group_names):
                continue
            source = other.config.get_source_group(group.name)
            for index, name in enumerate(group.distinct_policy_names):
                try:
                    self.policies[name].copy_weights_from(other.policy(source.agents.start + index % source.count))
                except (KeyError, RuntimeError) as error:
                    raise SkysweepError(
                        f"{group.name}: expected weights for the same sensors, action and network, got others"
                    ) from error

    def save(self, directory: Path) -> None:
        """Write a model directory that `load` opens."""
        directory.mkdir(parents=True, exist_ok=True)
        save_file(self.weights(), directory / WEIGHTS)
        if (city := self.config.scenario.city) and (file := Path(city).expanduser()).is_file():
            (directory / CITY).write_bytes(file.read_bytes())
        if mesh := self.config.scenario.load_mesh():
            mesh.triangles.save(directory / MESH)
        content = {"config": self.config.model_dump(mode="json")}
        if not self.script:
            content["interface"] = self.interface.model_dump(mode="json")
        FORMAT.write(directory / MANIFEST, content, indent=1)

    @staticmethod
    def load(directory: str | Path, as_start: bool = False) -> Team[Any]:
        """With `as_start`, its weights are to begin a new run, so the user's current code replaces its stored copy."""
        directory = Path(directory).expanduser()
        team: Team[Any] = Team(read_stored_config(directory, as_start))
        try:
            team.set_weights(load_file(directory / WEIGHTS))
        except OSError, RuntimeError, SafetensorError:  # the second, if the tensors do not fit the config's network
            raise make_damaged_error(directory / WEIGHTS) from None
        team.directory = directory.absolute()
        return team


def read_stored_config(directory: Path, as_start: bool = False) -> RlTrialConfig:
    path = directory / MANIFEST
    if not path.is_file():
        raise SkysweepError(f"{directory}: holds no {MANIFEST}; name a run of `skysweep train`, or its model directory")
    data = import_stored_code(FORMAT.read(path).get("config", {}), directory, policy_only=as_start)
    if (directory / CITY).is_file() and data.get("scenario", {}).get("city"):
        data["scenario"]["city"] = str((directory / CITY).absolute())
    if (directory / MESH).is_file() and data.get("scenario", {}).get("mesh"):
        data["scenario"] |= {"mesh": str((directory / MESH).absolute()), "mesh_options": {}}
    return (RllibConfig if data.get("kind") == "rllib" else FfPpoConfig).from_stored(data, str(path))


def _get_policy_factory(config: RlTrialConfig) -> Callable[[], torch.nn.Module]:
    if isinstance(config, RllibConfig):
        from .rllib.module_policy import RllibPolicy  # RLlib is slow to import

        return partial(RllibPolicy, config)
    assert isinstance(config, FfPpoConfig)
    action, has_position_head = config.scenario.action.spec(), config.position_weight > 0
    return partial(Policy, config.network, config.input_specs, action, _get_truth_width(config), has_position_head)


def _get_truth_width(config: FfPpoConfig) -> int:
    if config.network.critic not in ("state", "team"):
        return 0
    state = make_state(config.get_task_config(), 1)
    return compute_critic_inputs(config.scenario.mission, config.network.critic == "team", state).shape[-1]
