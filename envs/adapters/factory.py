"""Builds a task from the arguments of an env."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.errors import SkysweepError
from ...core.plugins import load_plugin
from ...core.settings import validate
from ..detection import BatchedDetector, Detector, GroundTruthDetector
from ..rewards import RewardWeights
from ..scene.scenario import Scenario, load_scenario
from ..simulator import SimulatorFactory
from ..simulators.factory import get_simulator_factory
from ..task.batched_env import Task, TaskConfig

ScenarioLike = str | Path | Mapping[str, Any] | Scenario


def as_scenario(scenario: ScenarioLike) -> Scenario:
    return load_scenario(scenario) if isinstance(scenario, str | Path) else validate(Scenario, scenario, "scenario")


def select_uav(scenario: Scenario, uav: int) -> Scenario:
    """Return `scenario` with only the UAV of index `uav`. A mission's `uavs` option is taken as its team size."""
    uav_count, mission = len(scenario.uav_names), scenario.mission
    if not 0 <= uav < uav_count:
        raise SkysweepError(f"uav: expected an index from 0 to {uav_count - 1} for {scenario.name}, got {uav}")
    if uav_count == 1:
        return scenario
    changes: dict[str, Any] = {"uavs": 1} if isinstance(getattr(mission, "uavs", None), int) else {}
    if isinstance(goals := getattr(mission, "goals", None), tuple):
        changes["goals"] = goals[uav : uav + 1]
    uavs = scenario.uavs.model_copy(update={"starts": scenario.uavs.starts[uav : uav + 1]})
    single = scenario.model_copy(update={"uavs": uavs, "mission": mission.model_copy(update=changes)})
    if scenario.groups or len(single.uav_names) > 1:
        raise SkysweepError(f"{scenario.name}: needs all of its {uav_count} UAVs; use parallel_env")
    return single


def open_task(
    scenario: Scenario,
    env_count: int,
    device: str | None = None,
    /,
    *,
    reward: RewardWeights | Mapping[str, Any] | None = None,
    detector: Detector | BatchedDetector | str | None = None,
    simulator: SimulatorFactory | str = "embedded",
) -> Task:
    """`reward`, `detector` and `simulator` are as in a config. The default reward weights are those of `train`."""
    if device and simulator != "embedded":
        raise SkysweepError(f"device={device!r}: expected the embedded simulator, got simulator={simulator!r}")
    weights = validate(RewardWeights, reward or {}, "reward").over(scenario.mission.training_weights)
    simulators = get_simulator_factory(simulator) if isinstance(simulator, str) else simulator
    detector = _make_detector(detector, scenario) if isinstance(detector, str) else detector
    return Task(TaskConfig(scenario, weights), env_count, detector, simulators, device=device)


def _make_detector(name: str, scenario: Scenario) -> Detector | BatchedDetector:
    if name == "truth":
        return GroundTruthDetector()
    factory = load_plugin("detectors", name)
    return factory() if ":" in name else factory(name, None, scenario=scenario)
