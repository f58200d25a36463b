import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skysweep.envs.geometry.bounding_boxes import to_box_values
from skysweep.envs.geometry.collision_checks import CollisionChecker
from skysweep.envs.geometry.intersections import has_contact
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.rendering.camera import Camera
from skysweep.envs.scene.scenario import SHIPPED_SCENARIOS, Scenario, load_scenario
from skysweep.envs.validation.reachability import check_routes, find_routes
from skysweep.envs.validation.trivial_solutions import iter_warnings

FIELD = Scenario.model_validate(
    {
        "bounds": {"north": [-10, 70], "east": [-20, 20], "altitude": [0, 25]},
        "uavs": {"starts": [[0, -5, 5], [0, 5, 5]]},
        "target": {"centre": [60, 0, 5]},
    }
)


def make_wall(east=0, width=40, height=20, north=20, depth=0.1):
    return {"at": [north, east], "size": [depth, width, height]}


def make_cone(radius, top_radius):
    return {"at": [30, 0], "radius": radius, "top_radius": top_radius, "height": 10}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(SHIPPED_SCENARIOS.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_scenarios_are_feasible(path):
    assert check_routes(load_scenario(path), 5).cause is None


@pytest.mark.parametrize(
    "changes",
    [
        {"obstacles": [make_wall(height=8)]},
        {"obstacles": [make_wall(-10.5, 20), make_wall(10.5, 20)]},  # a gap of 1 m, which only the fine grid shows
        {"no_fly_zones": [make_cone(25, 10)]},
        {"no_fly_zones": [make_cone(10, 25)]},
        {"obstacles": [make_wall(height=7), make_wall(height=7, north=22)], "uavs.starts": [[0, 0, 20]]},
    ],
    ids=["over", "through", "around the top", "around the foot", "from above the band"],
)
def test_route_is_found(changes):
    assert check_routes(FIELD.changed(changes), 1).cause is None


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"obstacles": [make_wall()]}, "uav_0 has no route"),
        ({"obstacles": [make_wall(height=12)]}, "within the altitude band"),
        ({"obstacles": [make_wall(-10.25, 20), make_wall(10.25, 20)]}, "has no route"),  # narrower than a UAV
        ({"no_fly_zones": [make_cone(21, 21)]}, "has no route"),
        ({"obstacles": [make_wall(10, 20), {"at": [5, 0], "size": [31, 1, 20]}]}, "uav_1 has no route"),
        ({"obstacles": [make_wall(north=58.6)]}, "covers arrival_area from nowhere"),
        ({"target.centre": [60, 0, 40]}, "covers arrival_area from nowhere"),
        ({"target.centre": [-30, 0, 5]}, "cameras face north"),
        ({"target.spread": [30, 0, 0]}, "a target at [90.0, 0.0, 5.0]"),
        ({"uavs.altitude_band": [30, 40]}, "uavs.altitude_band lies outside"),
        ({"max_steps": 10}, "but max_steps is 10"),
        ({"groups": {"fast": {}, "slow": {"max_speed_mps": [0.1, 0.1, 1]}}}, "steps at full speed"),
    ],
)
def test_infeasible_scenario_reports_cause(changes, cause):
    assert cause in check_routes(FIELD.changed(changes), 1).cause


@pytest.mark.parametrize(("goal_altitude", "is_feasible"), [(0.5, False), (28, False), (19, True), (22, True)])
def test_goal_must_be_within_arrival_distance_of_the_altitude_band(goal_altitude, is_feasible):
    scenario = Scenario.model_validate(
        {
            "bounds": {"north": [-20, 20], "east": [-20, 20], "altitude": [0, 30]},
            "uavs": {"starts": [[0, 0, 22]], "altitude_band": [20, 25]},
            "mission": {"kind": "goal", "goals": [[5, 0, goal_altitude]], "arrival_m": 2},
            "sensors": {"goal": {}},
        }
    )
    cause = check_routes(scenario, 2).cause
    assert cause is None if is_feasible else "from within uavs.altitude_band" in cause


@pytest.mark.slow
def test_each_random_layout_is_checked():
    barrier = {"count": 1, "north": [20, 20], "east": [-14, 14], "min_size": [1, 46, 20], "max_size": [1, 46, 20]}
    scenario = FIELD.changed({"scatter": [barrier]})
    is_blocked = [abs(draw_layout(scenario, seed).solids[1, 2]) < 3.35 for seed in range(20)]
    result = check_routes(scenario, 20)
    assert result.episodes == is_blocked.index(True) + 1 > 1
    assert find_routes(scenario, result.layout) == [None, None]


_hazard = st.tuples(st.floats(15, 45), st.floats(-20, 20), st.floats(1, 14), st.floats(1, 14), st.integers(0, 3))


@settings(max_examples=15)
@given(st.lists(_hazard, max_size=5))
def test_route_is_collision_free_and_ends_in_arrival(hazards):
    zones = [{"at": [n, e], "radius": a, "top_radius": b, "height": 12} for n, e, a, b, kind in hazards if kind == 3]
    solids = [
        {"shape": ("box", "sphere", "cylinder")[kind], "at": [n, e], "size": [a, b, a + b]}
        for n, e, a, b, kind in hazards
        if kind < 3
    ]
    scenario = FIELD.changed({"no_fly_zones": zones, "obstacles": solids, "uavs.starts": [[0, 0, 5]]})
    layout = draw_layout(scenario, 0)
    if (route := find_routes(scenario, layout)[0]) is not None:
        assert np.linalg.norm(route[0] - layout.starts[0]) < 1
        assert not has_contact(layout.solids[1:], route)
        assert not CollisionChecker(scenario)(route[None, None], np.zeros((1, 1), bool), np.ones((1, 1), bool)).any()
        assert to_box_values(Camera(route[-1], 1, 1).box(layout.solids))[4] > scenario.target.arrival_area


def test_rotated_wall_blocks_route_unless_raised():
    field = load_scenario("forest").changed(
        {"scatter": [], "uavs.starts": [[-25, 0, 6]], "mission.goals": [[25, 0, 6]]}
    )
    wall = {"at": [0, 0], "size": [1, 120, 20], "yaw_deg": 20}
    assert "no route from [-25.0, 0.0, 6.0] to its goal" in check_routes(field.changed({"obstacles": [wall]}), 1).cause
    assert check_routes(field.changed({"obstacles": [wall | {"base": 7}]}), 1).cause is None


@pytest.mark.parametrize(
    ("name", "changes", "warning"),
    [
        ("three-gaps", {}, None),
        ("three-gaps", {"target.spread": [6, 10, 1]}, "never looks for the target"),
        ("three-gaps", {"target.search_radius": 5}, "outside target.search_radius"),
        ("forest", {}, None),
        ("forest", {"scatter.0.count": 5}, "flies straight"),
    ],
)
def test_trivial_scenario_gets_warning(name, changes, warning):
    assert [warning in text for text in iter_warnings(load_scenario(name).changed(changes))] == [True] * bool(warning)
