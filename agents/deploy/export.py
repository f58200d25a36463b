"""Exporting a trained team as one bundle per UAV."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from ...core.errors import SkysweepError
from ...envs.config.scene_config import Site
from ...envs.layouts.layout import draw_layout
from ...envs.missions import City
from ...envs.scene.scenario import Scenario
from ...envs.sensors import RadioSensor
from ..config.rl_trial import PolicyGroup
from ..detector.choice import write_detector
from ..policies.team import Team
from .bundled_code import list_user_modules, write_code
from .onboard.bundle import DETECTOR, NO_BOUNDS, PLANNER, POLICY, ArrivalCriterion, Bundle
from .onboard.pilot import Pilot
from .onboard.waypoint_planner import write_planner
from .onnx_export import write_policy


def export_team(
    team: Team,
    detector: Path | None,
    out: Path,
    on_bundle: Callable[[], object] = lambda: None,
    warn: Callable[[str], object] = lambda _: None,
) -> dict[Path, float]:
    """Write all bundles or none. Return each bundle's directory, with its policy's maximum error against torch."""
    bundles, names = describe_bundles(team), team.config.scenario.uav_names
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise SkysweepError(f"{out}: is not an empty directory; remove it, or choose another with --out")
    out.mkdir(parents=True, exist_ok=True)
    errors: dict[str, float] = {}
    with tempfile.TemporaryDirectory(dir=out) as temporary_directory:
        staging = Path(temporary_directory)
        for group, bundle in bundles:
            common = _write_common_files(group.config.scenario, bundle, detector, staging / f".{group.name}", warn)
            for index, name in enumerate(group_names := names[group.agents]):
                directory, uav = shutil.copytree(common, staging / name), group.agents.start + index
                bundle.model_copy(update={"uav": uav, "group": (index, group.count)}).write(directory)
                if (first := group_names[group.policy_names.index(group.policy_names[index])]) == name:
                    errors[name] = write_policy(team.policy(uav), bundle.policy, directory)
                else:  # a shared policy is traced once
                    shutil.copyfile(staging / first / POLICY, directory / POLICY)
                    errors[name] = errors[first]
                on_bundle()
            Pilot(staging / group_names[0])  # checks the sensors and the action on their onboard inputs
        for name in errors:
            (staging / name).rename(out / name)
    return {out / name: error for name, error in errors.items()}


def _write_common_files(
    scenario: Scenario, bundle: Bundle, detector: Path | None, directory: Path, warn: Callable[[str], object]
) -> Path:
    """Write the files that all bundles of a group share, and return `directory`."""
    directory.mkdir()
    write_code(list_user_modules([*bundle.sensors.values(), bundle.action]), directory, warn)
    if bundle.needs_box:
        write_detector(detector, directory / DETECTOR)
    if bundle.guided and isinstance(scenario.mission, City):
        write_planner(scenario.mission.buildings(scenario).clearance, directory / PLANNER)
    return directory


def describe_bundles(team: Team) -> list[tuple[PolicyGroup, Bundle]]:
    """Return each group that has policies, with its first UAV's bundle. A scripted group gets none."""
    if team.config.precise_position or getattr(team.config.scenario.mission, "precise_position", False):
        raise SkysweepError("precise_position: this baseline arrives by its true position, so it cannot fly on board")
    groups = [group for group in team.groups if not group.script] or team.groups  # which `get_signature` rejects
    return [(group, _describe_bundle(team, group)) for group in groups]


def _describe_bundle(team: Team, group: PolicyGroup) -> Bundle:
    scenario, signature = group.config.scenario, team.get_signature(group.agents.start)
    sensors = {name: scenario.sensors[name] for name in signature.inputs}
    # A bundle has no other group, so a radio must hold the scale of the reading that it carries.
    # The others stay unbound: `Pilot` binds them all, and a user's `bind` need not be idempotent.
    sensors |= {name: sensor.bind(scenario) for name, sensor in sensors.items() if isinstance(sensor, RadioSensor)}
    reads_goal = any(sensor.needs_goal for sensor in sensors.values())
    return Bundle(
        uav=group.agents.start,
        site=_make_site(scenario, has_user_components=bool(list_user_modules([*sensors.values(), scenario.action]))),
        sensors=sensors,
        frames=group.config.network.stacked,
        action=scenario.action,
        faces_north=not scenario.action.turns and draw_layout(scenario, 0).headings is None,
        arrival=_get_arrival_criterion(scenario, reads_goal),
        guided=reads_goal and _is_guided(scenario),
        policy=signature,
    )


def _make_site(scenario: Scenario, has_user_components: bool) -> Site:
    """Built-in components need no position. A user's may read the bounds, the starts or the target."""
    fields = {"name", "step_s", "max_steps", "uavs", "vehicle"}
    if has_user_components:
        return Site.model_validate(scenario.model_dump(include=fields | {"bounds", "target"}))
    values = scenario.model_dump(include=fields, exclude={"uavs": {"starts", "spread"}})
    return Site.model_validate(values | {"bounds": NO_BOUNDS})


def _is_guided(scenario: Scenario) -> bool:
    if not (isinstance(mission := scenario.mission, City) and mission.guided):
        return False
    if ":" in mission.planner:
        raise SkysweepError(f"scenario.mission.planner: a bundle supports only `fisheye`, got {mission.planner}")
    return True


def _get_arrival_criterion(scenario: Scenario, reads_goal: bool) -> ArrivalCriterion | None:
    criterion = scenario.mission.get_arrival_criterion(scenario)
    if criterion is None or (criterion[0] == "goal_distance" and not reads_goal):
        return None
    return ArrivalCriterion(by=criterion[0], limit=criterion[1])
