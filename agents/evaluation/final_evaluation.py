"""Checkpoint selection and the final evaluation, which follow training."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...envs.task.batched_env import StepResult
from ..common.factories import make_task
from ..config.rl_trial import RlTrialConfig
from ..policies.initial_team import make_initial_team
from ..policies.policy_runner import TeamRunner
from ..policies.team import DETECTOR, Team, Weights
from ..seeding import SeedNamespace, make_episode_seeds
from ..trial import Summary, Surroundings
from .analysis import compare_success, count_failures
from .episode_metrics import add_prefix
from .recording import RecordingOptions
from .results import Evaluation
from .rollouts import count_envs, evaluate, iter_episodes

RUN_LABEL_PREFIX = "run:"  # distinguishes the episodes of a final evaluation from those of `skysweep evaluate`
_MAX_REPORTED_FAILURES = 10
_VIDEO_FRAME_COUNT = 24  # for each episode; the replay has every step


def save_model(team: Team, context: Surroundings, output_directory: Path) -> None:
    """Write `model/`, and have the sweep store it immediately."""
    team.save(output_directory / "model")
    if team.config.uses_yolo:
        from ..detector.choice import write_detector

        write_detector(team.config.get_detector_weights(context.inputs), output_directory / "model" / DETECTOR)
    context.keep_model()


def select_checkpoint(team: Team, candidates: dict[int, Weights], context: Surroundings) -> int:
    """Load the candidate with the most successes into `team`, and return its key, which is its step count.

    The candidates run in the training scenario, on episodes that no report uses.
    """
    config, thread_count = team.config.for_training(), team.config.compute.threads
    success_counts = dict.fromkeys(candidates, 0)
    if len(candidates) > 1 and config.evaluation.episodes:
        seeds = make_episode_seeds(SeedNamespace.SELECTION, config.seed, config.evaluation.selection_episodes)
        with closing(make_task(config, context, count_envs(config, len(seeds)), config.seed, thread_count)) as task:
            for step_count in sorted(candidates, reverse=True):
                team.set_weights(candidates[step_count])
                runner = TeamRunner(team, task.shape[0], thread_count)

                def act(step: StepResult, runner: TeamRunner = runner) -> Any:
                    if step.moved.any():
                        context.alive()
                    return runner.act(step)

                success_counts[step_count] = sum(episode.success for episode in iter_episodes(task, seeds, act))
                if success_counts[step_count] == len(seeds):
                    break
    best = max(candidates, key=lambda step_count: (success_counts[step_count], step_count))
    team.set_weights(candidates[best])
    return best


def evaluate_model(team: Team, context: Surroundings, output_directory: Path) -> Summary:
    """Evaluate `team` on unseen episodes, and write the plot, the video and the replay to `output_directory`."""
    config, uav_names = team.config, team.config.scenario.uav_names
    seeds = make_episode_seeds(SeedNamespace.EVALUATION, config.seed, config.evaluation.episodes)
    recording = RecordingOptions(max_bytes=0) if config.evaluation.pictures else None
    result = evaluate(team, config.get_evaluation_config(), context, seeds, recording=recording)
    scores = result.scores | result.compute_agent_scores(uav_names)
    report = result.make_report() | {
        "failures": count_failures(result, config.scenario)[:_MAX_REPORTED_FAILURES],
        "episode_successes": "".join("01"[success] for success in result.successes.tolist()),
    }
    if config.start_from:
        baseline = evaluate(make_initial_team(config, context), config.get_evaluation_config(), context, seeds)
        report["started_from"] = baseline.make_report() | compare_success(result, baseline)
    if config.detector != result.detector and config.detects:
        training_rate = evaluate(team, config, context, seeds).scores["success_rate"]
        scores["detector_gap"] = report["detector_gap"] = training_rate - scores["success_rate"]
        report["training_detector"] = config.detector
    if recording:
        write_visualizations(config, replace(result, label_prefix=RUN_LABEL_PREFIX), context, output_directory)
    return Summary(add_prefix("eval", scores), report)


def write_visualizations(config: RlTrialConfig, result: Evaluation, context: Surroundings, directory: Path) -> None:
    from .outputs.replay import write_replay
    from .outputs.trajectory_plots import plot_trajectories
    from .outputs.video import write_video

    scenario = config.scenario
    write_replay(scenario, result, result.select_default_episodes(), directory / "replay.html")
    plot_trajectories(scenario, result, directory / "flights.png")
    context.alive()
    indices = result.select_episodes(1, 1)[::-1]
    write_video(scenario, result, indices, directory / "flight.gif", _VIDEO_FRAME_COUNT, adds_colour_view=False)


def reevaluate_model(config: RlTrialConfig, model_directory: Path, context: Surroundings) -> Summary | None:
    """Evaluate a stored model on episodes that `evaluate_model` did not use."""
    if not config.evaluation.episodes:
        return None
    seeds = make_episode_seeds(SeedNamespace.CONFIRMATION, config.seed, config.evaluation.episodes)
    result = evaluate(Team.load(model_directory), config.get_evaluation_config(), context, seeds)
    return Summary(add_prefix("eval", result.scores), result.make_report())
