"""From a config to the simulator, detector and task that it names."""

from pathlib import Path

from ...core.settings import import_named
from ...envs.detection import BatchedDetector, DetectionDropout, Detector, GroundTruthDetector
from ...envs.simulator import SimulatorFactory
from ...envs.simulators.factory import get_simulator_factory
from ...envs.task.batched_env import Task
from ..config.rl_trial import LEARNED_DETECTORS, RlTrialConfig
from ..trial import Surroundings


def make_detector(config: RlTrialConfig, weights: Path | None, cpus: int) -> Detector | BatchedDetector:
    if config.detector == "truth" or not config.detects:
        return GroundTruthDetector()
    if config.detector in LEARNED_DETECTORS:
        from ..detector import choice

        return choice.make_detector(config.detector, weights, threads=cpus, scenario=config.scenario)
    return import_named(config.detector)()


def make_simulator_factory(config: RlTrialConfig, surroundings: Surroundings, cpus: int) -> SimulatorFactory:
    textures = config.mujoco.textures
    mujoco = config.mujoco.model_copy(update={"textures": textures and surroundings.inputs[str(textures)].absolute()})
    own, pool_factory = config.simulator_options, surroundings.simulators
    return get_simulator_factory(
        config.simulator,
        airsim=config.airsim,
        mujoco=mujoco,
        ardupilot=config.ardupilot,
        options=own,
        pool_factory=pool_factory,
        threads=cpus,
    )


def make_task(
    config: RlTrialConfig,
    surroundings: Surroundings,
    n_worlds: int,
    seed: int,
    cpus: int,
    dropout: float = 0,
    without: tuple[str, ...] = (),
    device: str | None = None,
) -> Task:
    """`seed` decides the noise of the detector and the sensors."""
    detector = make_detector(config, config.get_detector_weights(surroundings.inputs), cpus)
    if dropout:
        detector = DetectionDropout(detector, dropout)
    return Task(
        config.get_task_config(without),
        n_worlds,
        detector,
        make_simulator_factory(config, surroundings, cpus),
        seed,
        device,
    )
