import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.primitives import compute_rotations, solid
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.scene.scenario import SHIPPED_SCENARIOS, load_scenario
from skysweep.envs.validation.obstacle_density import check_obstacle_density

BENCHMARK = SHIPPED_SCENARIOS / "three-gaps.yaml"


def test_the_benchmark_is_the_released_file_with_a_wider_search(shared):
    released = load_scenario(shared / "scenarios/three-gaps.yaml")
    assert load_scenario(BENCHMARK) == released.changed({"target.spread": [6, 25, 1], "target.search_radius": 28})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_steps", "max_step", "max_step: unknown key; did you mean 'max_steps'"),
        ("max_steps: 150", "max_steps: many", "max_steps: input should be a valid integer"),
        ("step_s: 0.5", "step_s: .nan", "step_s: input should be a finite number"),
        ("[0, 0, 6]", "[24, 0, 6]", "uavs.starts.1: can lie inside no_fly_zones.1; move it"),
        ("[0, 0, 6]", "[0, 7, 6]", "uavs.starts.2: can lie within min_separation of start 1"),
        ("[0, 0, 6]", "[-14, 0, 6]", "uavs.starts.1: can lie outside bounds.north"),
        ("at: [113, 20], size: [2, 2, 2]", "at: [0, 0], size: [2, 2, 5]", "inside obstacles.16"),
        ("north: [-15, 115]", "north: [115, -15]", "bounds.north: write the lower end first"),
        ('colour: "#ffd21f"\n', "colour: #ffd21f\n", "target.colour: write a colour as"),
    ],
)
def test_bad_input_gets_one_line_with_file_field_and_hint(tmp_path, old, new, message):
    path = tmp_path / "mine.yaml"
    path.write_text(BENCHMARK.read_text().replace(old, new, 1))
    with pytest.raises(SkysweepError) as error:
        load_scenario(path)
    assert str(error.value).startswith(f"{path}: ")
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_a_team_past_the_limit_is_refused(three_gaps):
    with pytest.raises(SkysweepError, match="at most 256"):
        three_gaps.changed({"uavs.starts": [[0, i, 6] for i in range(257)]})


@given(st.integers(0, 2**40))
def test_a_town_is_new_for_each_seed_and_leaves_its_gaps(seed):
    town = load_scenario("town")
    solids = draw_layout(town, seed).solids
    assert np.array_equal(solids, draw_layout(town, seed).solids)
    assert not np.array_equal(solids[-1], draw_layout(town, seed + 1).solids[-1])
    for a, b in itertools.combinations(solids, 2):
        assert (np.abs(a[1:3] - b[1:3]) - a[4:6] - b[4:6]).max() >= 4


def test_a_scatter_that_cannot_fit_is_refused_before_training():
    town = load_scenario("town")
    check_obstacle_density(town)
    with pytest.raises(SkysweepError, match="obstacles fit"):
        check_obstacle_density(town.changed({"scatter.0.count": 60}))


def test_randomising_the_look_leaves_the_episode_as_it_was(three_gaps):
    varied = three_gaps.changed({"randomise": {"textures": True, "light": 0.3, "flight": 0.1}})
    plain, other = draw_layout(three_gaps, 1), draw_layout(varied, 1)
    assert np.array_equal(plain.starts, other.starts)
    assert np.array_equal(plain.solids, other.solids)
    assert plain.look != other.look
    assert plain.flight_scale == (1, 1, 1) != other.flight_scale


@pytest.mark.parametrize("axis", range(3))
def test_start_is_checked_against_a_tilted_obstacle_as_it_stands(axis):
    angles_deg = {"yaw": 30, "roll": 50, "pitch": -40}
    size = [30 if index == axis else 1 for index in range(3)]
    beam = {"at": [0, 0], "size": size, "base": 20 - size[2] / 2} | {f"{key}_deg": a for key, a in angles_deg.items()}
    angles = {key: np.radians(angle) for key, angle in angles_deg.items()}
    tilted_axes = compute_rotations(solid("box", (0, 0, 0), size, "#000000", **angles))[0].T
    changes = {"obstacles": [beam], "no_fly_zones": [], "bounds.altitude": [0, 40], "uavs.spread": [0, 0, 0]}
    scenario, centre = load_scenario(BENCHMARK), np.array([0, 0, 20])
    scenario.changed(changes | {"uavs.starts": [(centre + 10 * np.eye(3)[axis]).tolist()]})
    with pytest.raises(SkysweepError, match=r"inside obstacles\.0"):
        scenario.changed(changes | {"uavs.starts": [(centre + 10 * tilted_axes[axis]).tolist()]})
