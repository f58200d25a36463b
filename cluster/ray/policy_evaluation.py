"""Evaluates a stored team, in this process or distributed over Ray."""

import dataclasses
import io
import tempfile
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ...agents.common.config_checks import check_components, check_policy_compatibility, get_simulator_command
from ...agents.config.ppo import FfPpoConfig
from ...agents.config.rl_trial import RlTrialConfig
from ...agents.evaluation.recording import RecordingOptions
from ...agents.evaluation.results import Evaluation
from ...agents.evaluation.rollouts import EpisodeBatch, Perturbation, PolicyFactory, evaluate_batch
from ...agents.policies.signature import MANIFEST
from ...agents.policies.stored_code import override_network_code
from ...agents.policies.team import DETECTOR, Team
from ...agents.trial import Surroundings
from ...core.errors import SkysweepError
from ...core.user_code.snapshot import attach_code, use_stored_code
from ...core.user_code.trust import check_stored_command
from ...envs.scene.scenario import load_scenario
from ...envs.simulator import SimulatorFactory
from ...envs.simulators.factory import POOLED_SIMULATORS
from ..tracking.runs import resolve_input
from .session import get_cluster_address, ray_session
from .simulators import open_simulator_pool

_MAX_PENDING_BATCHES = 64  # on Ray, where each finished batch occupies the object store until it is merged


@dataclasses.dataclass(frozen=True)
class EvaluationTarget:
    """A team or an external policy, and the config under which it is evaluated."""

    team: Team | PolicyFactory
    config: RlTrialConfig
    inputs: dict[str, Path]  # the detector's weights, MuJoCo's textures and the city, if any

    @classmethod
    def load(cls, run: str | Path, changes: Mapping[str, Any], name: str | None = None) -> EvaluationTarget:
        """`run` is a run's id or name, or a model directory. Its stored detector and code are used."""
        use_stored_code(directory := resolve_input(str(run)))
        return cls.from_team(Team.load(directory), changes, name or str(run))

    @classmethod
    def from_team(cls, stored: Team, changes: Mapping[str, Any], name: str = "the team") -> EvaluationTarget:
        weights = stored.config.detector_weights
        if stored.directory:
            weights = str(stored.directory / DETECTOR) if (stored.directory / DETECTOR).is_dir() else None
        config = _make_evaluation_config(stored.config, {"detector_weights": weights} | dict(changes))
        command = get_simulator_command(config)
        if (
            command
            and stored.directory
            and changes.keys().isdisjoint([config.simulator, f"{config.simulator}.command"])
        ):
            check_stored_command(command, stored.directory / MANIFEST)
        config, opponents = _load_opponents(config, stored.config)
        for group in config.policy_groups:
            if group.name not in opponents and (stored.script or not group.script):
                check_policy_compatibility(group, stored.config, name)
        policy_count, uav_count = len(stored.policy_names), len(config.policy_names)
        if policy_count != uav_count and not config.network.shared:
            raise SkysweepError(
                f"{name} has policies for {policy_count} UAVs, but {config.scenario.name} has {uav_count}"
            )
        with override_network_code(stored.directory):
            inputs, team = _resolve_inputs(config), Team(config)
        team.copy_weights_from(stored, [group.name for group in team.groups if group.name not in opponents])
        for group_name, opponent in opponents.items():
            team.copy_weights_from(opponent, [group_name])
        return cls(team, config, inputs)

    @classmethod
    def from_external_policy(cls, factory: PolicyFactory, changes: Mapping[str, Any]) -> EvaluationTarget:
        """Keys that are not in `changes` have their default values."""
        config = _make_evaluation_config(FfPpoConfig(), changes)
        return cls(factory, config, _resolve_inputs(config))

    def with_changes(self, changes: Mapping[str, Any]) -> EvaluationTarget:
        return dataclasses.replace(self, config=self.config.changed(changes))

    def run_batch(
        self,
        batch: EpisodeBatch,
        perturbation: Perturbation,
        recording: RecordingOptions | None = None,
        simulators: SimulatorFactory | None = None,
        on_episode: Callable[[], None] = lambda: None,
    ) -> Evaluation:
        config, context = self.config.with_local_inputs(self.inputs), Surroundings(Path(), simulators, self.inputs)
        return evaluate_batch(self.team, config, context, batch, perturbation, recording, on_episode)


def _make_evaluation_config(config: RlTrialConfig, changes: Mapping[str, Any]) -> RlTrialConfig:
    detector = changes.get("detector") or changes.get("evaluation.detector") or config.evaluation.detector
    merged: dict[str, Any] = {"detector": detector, "evaluation.detector": detector, "start_from": None, **changes}
    if isinstance(merged.get("scenario"), str):  # loaded here, so that later keys can change its fields
        merged["scenario"] = load_scenario(merged["scenario"]).model_dump(mode="json")
    return config.changed(merged)


def _load_opponents(config: RlTrialConfig, stored: RlTrialConfig) -> tuple[RlTrialConfig, dict[str, Team]]:
    """Load the run of each group whose `run:NAME` is not the stored one. Return `config` with those runs' networks."""
    stored_runs, opponents = {group.name: group.frozen_run for group in stored.policy_groups}, {}
    for index, group in enumerate(config.policy_groups):
        if group.frozen_run and group.frozen_run != stored_runs.get(group.name):
            with override_network_code(directory := resolve_input(group.frozen_run)):
                opponents[group.name] = opponent = Team.load(directory, as_start=True)
            sources = [other for other in opponent.groups if other.name == group.name or len(opponent.groups) == 1]
            if not sources or sources[0].script:
                raise SkysweepError(f"{group.frozen_run}: expected a run with policies for {group.name}, got none")
            network = sources[0].config.network.model_dump(mode="json")
            config = config.changed({f"scenario.groups.{group.name}.network": network})
            check_policy_compatibility(config.policy_groups[index], opponent.config, group.frozen_run)
    return config, opponents


def _resolve_inputs(config: RlTrialConfig) -> dict[str, Path]:
    frozen_runs = {group.frozen_run for group in config.policy_groups}  # the team already has their weights
    inputs = {name: resolve_input(name) for name in config.inputs() if name not in frozen_runs}
    check_components(config, inputs, is_stored=True)
    return inputs


Evaluator = Callable[
    [EvaluationTarget, Perturbation, Sequence[EpisodeBatch], RecordingOptions | None], Iterator[Evaluation]
]
"""Yields the result of each batch, in order."""


@contextmanager
def open_evaluator(
    config: RlTrialConfig, use_ray: bool | None = None, advance: Callable[[int], object] = lambda count: None
) -> Iterator[Evaluator]:
    """Start what `config` needs and yield an evaluator, which calls `advance` with each count of finished episodes.

    `use_ray` defaults to whether RAY_ADDRESS is set.
    """
    is_pooled = config.simulator == "ardupilot" or (config.simulator == "airsim" and config.airsim.launch_command())
    use_ray = bool(get_cluster_address()) if use_ray is None else use_ray
    use_ray &= config.simulator not in POOLED_SIMULATORS
    with ExitStack() as stack:
        simulators = None
        if use_ray or is_pooled:
            stack.enter_context(ray_session())
            simulators = stack.enter_context(open_simulator_pool([config], 1))

        def count_episode() -> None:
            advance(1)

        def run_batches(
            target: EvaluationTarget,
            perturbation: Perturbation,
            batches: Sequence[EpisodeBatch],
            recording: RecordingOptions | None,
        ) -> Iterator[Evaluation]:
            if not use_ray:
                for batch in batches:
                    yield target.run_batch(batch, perturbation, recording, simulators, count_episode)
                return
            for result in _run_on_ray(target, batches, perturbation, recording):
                advance(len(result.seeds))
                yield result

        yield run_batches


def _run_on_ray(
    target: EvaluationTarget,
    batches: Sequence[EpisodeBatch],
    perturbation: Perturbation,
    recording: RecordingOptions | None,
) -> Iterator[Evaluation]:
    import ray

    # Workers may be on other machines, so the input files and the user's code are sent with the team.
    buffer, copies = io.BytesIO(), {}
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for index, (name, path) in enumerate(target.inputs.items()):
            copies[name] = Path(str(index), path.name)
            for file in (path, *path.rglob("*")):
                archive.write(file, Path(str(index), file.relative_to(path.parent)))
    target = dataclasses.replace(target, config=_with_one_thread(target.config), inputs=copies)
    shared_arguments = ray.put(attach_code(target, target.config)), ray.put(buffer.getvalue())
    task, references = ray.remote(_run_remote_batch), deque[Any]()
    for batch in batches:
        references.append(task.remote(*shared_arguments, batch, perturbation, recording))
        if len(references) == _MAX_PENDING_BATCHES:
            yield ray.get(references.popleft())
    while references:
        yield ray.get(references.popleft())


def _with_one_thread(config: RlTrialConfig) -> RlTrialConfig:
    return config.model_copy(update={"compute": config.compute.model_copy(update={"threads": 1})})


def _run_remote_batch(
    target: EvaluationTarget,
    archive_bytes: bytes,
    batch: EpisodeBatch,
    perturbation: Perturbation,
    recording: RecordingOptions | None,
) -> Evaluation:
    """`target.inputs` holds paths inside the archive."""
    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(io.BytesIO(archive_bytes)) as archive:
        archive.extractall(directory)
        inputs = {name: Path(directory, path) for name, path in target.inputs.items()}
        return dataclasses.replace(target, inputs=inputs).run_batch(batch, perturbation, recording)
