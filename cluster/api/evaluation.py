"""`evaluate`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from ...agents.evaluation.analysis import compare_metrics, compare_success, count_failures
from ...agents.evaluation.final_evaluation import RUN_LABEL_PREFIX
from ...agents.evaluation.recording import RecordingOptions
from ...agents.evaluation.results import Evaluation
from ...agents.evaluation.robustness import list_appearance_variants
from ...agents.evaluation.rollouts import AgentDropout, EpisodeBatch, Perturbation, PolicyFactory, split_batches
from ...agents.policies.stored_code import override_network_code
from ...agents.policies.team import Team
from ...agents.seeding import SeedNamespace, make_episode_seeds
from ...core.errors import SkysweepError
from ...core.settings import locate_yaml_file, read_mapping
from ...core.user_code.module_discovery import iter_named_modules
from ...core.user_code.snapshot import prefer_local_code, use_stored_code
from ...core.user_code.trust import consent_to_code
from ...envs.scene.scenario import SHIPPED_SCENARIOS, Scenario
from ...envs.task.batched_env import Seed
from ..config import parse_overrides
from ..progress import ProgressBar
from ..ray.policy_evaluation import EvaluationTarget, open_evaluator
from .arguments import Overrides, format_overrides
from .evaluation_options import (
    DEFAULT_EPISODES,
    EvaluationOptions,
    check_episode_indices,
    check_simulator_keys,
    parse_opponents,
    split_overrides,
)
from .evaluation_result import Scores
from .model_loading import Run, find_model_directory
from .results import Results

PolicySource = Run | Team | PolicyFactory
_KEYS_SHARED_WITH_BASELINE = {
    *("scenario", "reward", "detector", "simulator", "simulator_options", "airsim", "mujoco", "ardupilot")
}


def evaluate(
    run: PolicySource,
    overrides: Overrides = (),
    *,
    episodes: int | None = None,
    seed: int | Literal["run"] | None = None,
    scenario: str | Path | Mapping[str, Any] | Scenario | None = None,
    detector: str | None = None,
    simulator: str | None = None,
    against: PolicySource | None = None,
    opponent: str | Sequence[str] | Mapping[str, str | Path] = (),
    drift: float | Sequence[float] = (),
    dropout: float | Sequence[float] = (),
    lose: str | Sequence[str] = (),
    without: str | Sequence[str] = (),
    robustness: bool = False,
    record: bool | Sequence[int] = True,
    ray: bool | None = None,
    trust_code: bool = False,
    quiet: bool = False,
) -> Scores:
    """Evaluate a team on unseen episodes: `evaluate("my-run", episodes=1000, without="depth")`.

    `run` is an argument or a result of `load`. For an external policy it is a class that is constructed from the
    scenario and the number of environments, and whose `act(step)` returns actions (envs, uavs, ...). The keywords are
    the options of `skysweep evaluate`, with 200 `episodes` and `seed` 0 by default. `overrides` are as in `train`.
    `record` lists episodes to record for `film` and `replay`, in addition to the default ones. False records nothing.
    """
    named = {"scenario": scenario, "detector": detector, "simulator": simulator}
    assignments = format_overrides({key: value for key, value in named.items() if value}) + format_overrides(overrides)
    arguments = {"drift": drift, "dropout": dropout, "lose": lose, "without": without, "robustness": robustness}
    changes, options = split_overrides(parse_overrides(assignments), arguments | {"episodes": episodes, "seed": seed})
    recording = RecordingOptions(() if record is True else tuple(record or ())) if record is not False else None
    with consent_to_code(trust_code), prefer_local_code(_list_named_modules(changes)):
        target = _add_opponents(_load_target(run, changes), run, changes, opponent)
        config, seeds = target.config, _list_seeds(target, options)
        check_episode_indices(recording.detailed_indices if recording else (), len(seeds))
        check_simulator_keys(changes, config.simulator, options.robustness)
        conditions = {"plain": (target, Perturbation())} | dict(_iter_conditions(target, options))
        if against:
            conditions["against"] = (_load_baseline(against, target), Perturbation())
        bar, batches = ProgressBar("Evaluating", len(seeds) * len(conditions), quiet), split_batches(seeds)
        with open_evaluator(config, ray, bar.advance) as run_batches, bar:
            results = {
                name: Evaluation.concatenate(run_batches(*condition, batches, recording if name == "plain" else None))
                for name, condition in conditions.items()
            }

    def repeat_batches(batches: Sequence[EpisodeBatch], recording: RecordingOptions) -> Iterator[Evaluation]:
        with open_evaluator(config, ray) as run_batches:
            yield from run_batches(target, Perturbation(), batches, recording)

    plain, baseline = results.pop("plain"), results.pop("against", None)
    report = plain.make_report() | {
        "scenario": config.scenario.name,
        "failures": count_failures(plain, config.scenario),
    }
    report["conditions"] = {name: result.make_report() for name, result in results.items()}
    if against and baseline:
        comparison = compare_success(plain, baseline) | {"figure_differences": compare_metrics(plain, baseline)}
        report["against"] = {"run": _get_name(against)} | baseline.make_report() | comparison
    plain = replace(plain, label_prefix=RUN_LABEL_PREFIX if options.seed == "run" else "")
    return Scores(report, plain, config.with_local_inputs(target.inputs).scenario, repeat_batches)


def _list_seeds(target: EvaluationTarget, options: EvaluationOptions) -> Sequence[Seed]:
    if options.seed != "run":
        return make_episode_seeds(SeedNamespace.STUDY, options.seed, options.episodes or DEFAULT_EPISODES)
    count = target.config.evaluation.episodes
    if not count or options.episodes not in (None, count):
        raise SkysweepError(
            f"seed run: repeats the {count} episodes of the run's final evaluation, "
            f"got episodes={options.episodes or DEFAULT_EPISODES}; use a numeric seed for other episodes"
        )
    return make_episode_seeds(SeedNamespace.EVALUATION, target.config.seed, count)


def _add_opponents(
    target: EvaluationTarget,
    run: PolicySource,
    changes: Mapping[str, Any],
    opponents: str | Sequence[str] | Mapping[str, str | Path],
) -> EvaluationTarget:
    """Return `target` with each group in `opponents` flown by its run or script."""
    if not opponents:
        return target
    if callable(run):
        raise SkysweepError(f"opponent: expected a trained run to evaluate, got the class {_get_name(run)}")
    return _load_target(run, {**changes, **parse_opponents(opponents, list(target.config.scenario.groups))})


def _list_named_modules(changes: Mapping[str, Any]) -> set[str]:
    """Return the modules that the caller's overrides and scenario file name, which refer to the local files."""
    scenario = changes.get("scenario")
    content = (
        read_mapping(locate_yaml_file(scenario, SHIPPED_SCENARIOS, "scenario")) if isinstance(scenario, str) else None
    )
    return set(iter_named_modules([dict(changes), content]))


def _load_target(run: PolicySource, changes: Mapping[str, Any]) -> EvaluationTarget:
    if callable(run):
        if "scenario" not in changes:
            raise SkysweepError(f'{_get_name(run)}: has no scenario of its own; add one, as in scenario="forest"')
        return EvaluationTarget.from_external_policy(run, changes)
    if not isinstance(run, Team):
        return EvaluationTarget.load(find_model_directory(run), changes, _get_name(run))
    if run.directory:
        use_stored_code(run.directory)
    return EvaluationTarget.from_team(run, changes, _get_name(run))


def _load_baseline(run: PolicySource, target: EvaluationTarget) -> EvaluationTarget:
    """The baseline runs in the target's scenario with the target's rewards, so only its policies are loaded."""
    changes = target.config.model_dump(mode="json", include=_KEYS_SHARED_WITH_BASELINE)
    if callable(run):
        return EvaluationTarget.from_external_policy(run, changes)
    if isinstance(run, Team):
        return EvaluationTarget.from_team(run, changes, _get_name(run))
    with override_network_code(directory := find_model_directory(run)):
        team = Team.load(directory, as_start=True)
    return EvaluationTarget.from_team(team, changes, _get_name(run))


def _get_name(run: PolicySource) -> str:
    if isinstance(run, Team):
        return str(run.directory or "the team")
    return run.name if isinstance(run, Results) else getattr(run, "__name__", str(run))


def _iter_conditions(
    target: EvaluationTarget, options: EvaluationOptions
) -> Iterator[tuple[str, tuple[EvaluationTarget, Perturbation]]]:
    scenario = target.config.scenario
    for drift in options.drift:
        spread = [drift, drift, scenario.drift_spread_mps[2]]
        yield f"drift {drift:g}", (target.with_changes({"scenario.drift_spread_mps": spread}), Perturbation())
    for probability in options.dropout:
        yield f"dropout {probability:g}", (target, Perturbation(dropout=probability))
    for text in options.lose:
        yield f"lose {text}", (target, Perturbation(agent_dropout=_parse_agent_dropout(text, scenario.uav_names)))
    for sensor in options.without:
        target.config.get_task_config((sensor,))  # rejects an unknown sensor before any episode runs
        yield f"without {sensor}", (target, Perturbation(without=(sensor,)))
    for name, changes in list_appearance_variants(target.config).items() if options.robustness else ():
        yield name, (target.with_changes(changes), Perturbation())


def _parse_agent_dropout(text: str, uav_names: list[str]) -> AgentDropout:
    if len(uav_names) == 1:
        raise SkysweepError(f"lose {text}: expected a scenario with at least two UAVs, got one")
    match = re.fullmatch(r"(?:uav_)?(\d+)(?:@(\d+))?", text)
    if not match or int(match[1]) >= len(uav_names):
        raise SkysweepError(f"lose: expected one of {', '.join(uav_names)} with an optional @STEP, got {text!r}")
    return AgentDropout(int(match[1]), int(match[2] or 0))
