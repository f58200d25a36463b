"""`skysweep sim ros` and `skysweep planner ros`, and what `fly --ros` shares with them."""

import contextlib
import itertools
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from ....core.errors import SkysweepError
from ..episode_report import score_episodes, seed_option
from ..output import Result, add_json_option

if TYPE_CHECKING:
    from ....agents.deploy.ros.node import RosNode
    from ....envs.simulator import SimulatorFactory

ROS_ARGUMENTS = "--ros-args"
_SCENES = ("buildings", "hills", "walls", "town")
max_age_option: Callable[..., Any] = click.option(
    "--max-age",
    type=click.FloatRange(0, 60, min_open=True),
    default=0.5,
    show_default=True,
    help="Seconds after which an input is stale, and the UAV holds.",
)
max_invalid_option: Callable[..., Any] = click.option(
    "--max-invalid",
    type=click.FloatRange(0, 1),
    default=0.25,
    show_default=True,
    help="The fraction of a sensor's depth pixels or ranges that may be invalid before the UAV holds.",
)


class RosCommand(click.Command):
    """Passes the arguments from `--ros-args` up to `--` or the end to ROS, as ROS's own programs do."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        arguments, ros_arguments, is_ros_argument = list[str](), list[str](), False
        for argument in args:
            is_ros_argument |= argument == ROS_ARGUMENTS
            (ros_arguments if is_ros_argument else arguments).append(argument)
            is_ros_argument &= argument != "--"
        ctx.meta[ROS_ARGUMENTS] = ros_arguments
        return super().parse_args(ctx, arguments)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), f"[{ROS_ARGUMENTS} ...]"]


@contextlib.contextmanager
def open_ros_node(name: str) -> Iterator[RosNode]:
    try:
        from ....agents.deploy.ros import node
    except ImportError as error:
        raise SkysweepError(
            f"ROS 2 cannot be imported ({str(error).splitlines()[0]}); source its setup file, and install skysweep "
            "for the Python that ROS 2 was built with"
        ) from None
    with node.open_node(name, click.get_current_context().meta[ROS_ARGUMENTS]) as link:
        yield link


def make_logger(name: str) -> Callable[[str], None]:
    return lambda text: click.echo(f"{time.strftime('%X')} {name}: {text}", err=True)


def stop_on_signals(stop: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop())


@click.command("ros", cls=RosCommand)
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--scenario", help="A path, or a shipped name.  [default: forest]")
@click.option("--scene", type=click.Choice(_SCENES), help="One of the planner's scenes, in place of a scenario.")
@click.option("--prior-map", is_flag=True, help="Publish the scene's obstacles in its map.")
@click.option("--simulator", default="embedded", show_default=True, help="As for `evaluate`.")
@click.option("--episodes", type=click.IntRange(1, 100_000), help="End after this many.  [default: at Ctrl-C]")
@seed_option
@click.option("--clock-speed", type=click.FloatRange(0.3, 100), default=1.0, help="Simulated seconds in a real one.")
@click.option("--lockstep", is_flag=True, help="Take each step as soon as its commands have arrived.")
@add_json_option
def sim_ros(
    overrides: Sequence[str], scenario: str | None, scene: str | None, simulator: str, **options: Any
) -> Result:
    """Put a simulator on ROS 2 topics, and stage and score episodes for the nodes that fly there.

    KEY begins with scenario., airsim., mujoco., ardupilot. or simulator_options.

    Example: skysweep sim ros --scenario forest --simulator mujoco --episodes 30
    """
    from ....agents.deploy.ros.planner_mission import make_benchmark_scenario
    from ....agents.seeding import SeedNamespace
    from ....envs.scene.scenario import load_scenario

    if (scene and scenario) or (options["prior_map"] and not scene):
        raise SkysweepError("expected either --scenario, or --scene with an optional --prior-map")
    changes = _split_sections(
        overrides, "airsim", "mujoco", "ardupilot", "simulator_options", *["scenario"] * (not scene)
    )
    resolved = make_benchmark_scenario(scene, options["prior_map"]) if scene else load_scenario(scenario or "forest")
    resolved = resolved.changed(changes["scenario"], "scenario") if changes.get("scenario") else resolved
    simulators = _make_simulator_factory(simulator, changes)
    numbers = itertools.islice(itertools.count(), options["episodes"])
    seeds = ((int(SeedNamespace.EVALUATION), options["seed"], number) for number in numbers)
    with open_ros_node("skysweep_sim") as link:
        from ....agents.deploy.ros.simulator_node import SimulatorNode, TimingConfig

        node = SimulatorNode(
            link, resolved, TimingConfig(options["clock_speed"], options["lockstep"]), make_logger(resolved.name)
        )
        stop_on_signals(node.stop)
        turns = ":" not in simulator or resolved.action.turns  # a user's simulator need not have `turn`
        return score_episodes(resolved, node.run_episodes(simulators, seeds, turns))


def _split_sections(overrides: Sequence[str], *names: str) -> dict[str, dict[str, Any]]:
    from ...config import parse_overrides

    sections: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key, value in parse_overrides(overrides).items():
        section, _, inner = key.partition(".")
        if section not in sections or not inner:
            raise SkysweepError(f"{key}: unknown setting; expected a key that starts with {'., '.join(names)}.")
        sections[section][inner] = value
    return sections


def _make_simulator_factory(name: str, changes: dict[str, dict[str, Any]]) -> SimulatorFactory:
    from ....envs.simulators.airsim.config import AirSimConfig
    from ....envs.simulators.ardupilot.config import ArduPilotConfig
    from ....envs.simulators.factory import get_simulator_factory
    from ....envs.simulators.mujoco.config import MujocoConfig

    airsim = AirSimConfig().changed(changes["airsim"], "airsim")
    mujoco = MujocoConfig().changed(changes["mujoco"], "mujoco")
    ardupilot = ArduPilotConfig().changed(changes["ardupilot"], "ardupilot")
    return get_simulator_factory(
        name, airsim=airsim, mujoco=mujoco, ardupilot=ardupilot, options=changes["simulator_options"]
    )


@click.command("ros", cls=RosCommand)
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--weights", metavar="RUN", help="A `planner train` run or its model directory.  [default: shipped]")
@max_age_option
@max_invalid_option
@add_json_option
def planner_ros(overrides: Sequence[str], weights: str | None, max_age: float, max_invalid: float) -> Result:
    """Run the planner as a ROS 2 node until Ctrl-C: from map, scan, odom and goal_pose to plan and cmd_vel.

    KEY is speed_mps, margin_m, cell_m, arrival_m, step_s, free_below, allow_unknown or scans.

    Example: skysweep planner ros speed_mps=1 --ros-args -r odom:=/mavros/local_position/odom
    """
    from ....agents.deploy.onboard.sensor_input import SensorOptions
    from ....agents.deploy.ros.path_follower import PathFollowerConfig
    from ....agents.planner.config import PlannerMethodConfig
    from ....agents.planner.routes import load_kernels
    from ....agents.planner.vin.weights import Weights
    from ...config import parse_overrides
    from ...tracking.runs import resolve_input

    settings = PathFollowerConfig().changed(parse_overrides(overrides))
    loaded = Weights.load(resolve_input(weights)) if weights else Weights.load()
    with open_ros_node("skysweep_planner") as link:
        from ....agents.deploy.ros.planner_node import PlannerNode

        load_kernels(PlannerMethodConfig(), loaded)  # compile before the first command is due
        node = PlannerNode(link, settings, loaded, SensorOptions(max_age, max_invalid), make_logger("planner"))
        stop_on_signals(node.stop)
        node.run()
    report = {"steps": node.steps, "paths": node.paths, "arrivals": node.arrivals}
    return Result(report, "{steps} steps; paths planned: {paths}, arrivals: {arrivals}".format(**report))
