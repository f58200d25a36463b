"""The rules of swarm, search and follow, shown by flights that are steered from the true state."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.primitives import GONE
from skysweep.envs.geometry.transforms import to_heading
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.task.batched_env import Task, TaskConfig

SWARM, SEARCH, FOLLOW = map(load_scenario, ("swarm", "search", "follow"))


def run_episode(scenario, choose_actions, seed=0, detector=None):
    """Gives the episode, the names of its outcomes, and the task."""
    task = Task(TaskConfig(scenario), 1, detector)
    task.begin(0, seed)
    step = task.step()
    while not step.finished:
        step = task.step(np.broadcast_to(choose_actions(task.state), task.state.action.shape))
    return step.finished[0], {task.outcomes.names[code] for code in step.finished[0].outcomes}, task


def make_fixed_detector(corners):
    def detector(reading, mask):
        return np.tile(corners, (mask.sum(), 1))

    detector.colour_px = 0
    return detector


@pytest.mark.parametrize("uavs", [2, 16, 64, 128])
def test_a_swarm_of_any_size_starts_four_metres_apart_and_faces_the_opposite_point(uavs):
    exact = draw_layout(SWARM.changed({"mission.uavs": uavs, "uavs.spread": [0, 0, 0]}), 3)
    assert np.linalg.norm(exact.starts - np.roll(exact.starts, 1, axis=0), axis=1) == pytest.approx(4)
    assert exact.goals == pytest.approx(exact.starts * (-1, -1, 1))
    moved = draw_layout(SWARM.changed({"mission.uavs": uavs}), 3)
    assert 0.1 < np.abs(moved.starts - exact.starts).max() <= 0.5
    ahead = to_heading(moved.goals - moved.starts, moved.headings)
    assert (ahead[:, 0] > 0).all() and ahead[:, 1] == pytest.approx(0)


def test_a_swarm_that_flies_straight_collides():
    episode, outcomes, _ = run_episode(SWARM, lambda state: (1, 0, 0))
    assert not episode.success and "collision" in outcomes
    assert episode.figures["least_separation_m"] < 1


def test_a_swarm_that_passes_at_different_heights_arrives():
    def choose_actions(state):
        way = to_heading(state.goals - state.position, state.yaw)
        way[..., 2] += [[1.5, -1.5]] * (state.distance > 6)
        return way / 5

    episode, outcomes, _ = run_episode(SWARM.changed({"mission.uavs": 2, "mission.spacing_m": 40}), choose_actions)
    assert episode.success and outcomes == {"arrived"}
    assert 2 < episode.figures["least_separation_m"] < 4
    assert episode.figures["time_to_arrive_s"] == pytest.approx(episode.steps.mean() / 4)


def steer_to_nearest_marker(state):
    """Only the first UAV flies."""
    way = SEARCH.mission.aims(state) - state.position - state.velocity / 2
    return way / 5 * [[1], [0], [0], [0]]


def test_markers_lie_anywhere_in_the_square():
    positions = np.concatenate([draw_layout(SEARCH, seed).solids[:, 1:3] for seed in range(200)])
    assert positions.shape == (600, 2) and 59 < np.abs(positions).max() <= 60
    assert np.histogram2d(*positions.T, 3)[0].min() > 40


def test_each_confirmed_marker_is_taken_away_and_the_last_ends_the_search():
    episode, outcomes, task = run_episode(SEARCH, steer_to_nearest_marker, seed=1)
    assert episode.success and outcomes == {"all_found"}
    assert (task.state.poses[0, :, 2] == GONE).all() and np.isnan(episode.aims).all()
    assert 1 < np.linalg.norm(task.state.poses[0, :, :2] - episode.ends[0, :2], axis=1).min() < 3
    assert episode.figures["time_to_find_s"] == episode.steps[0] / 2
    assert episode.rewards[:, task.reward_names.index("confirmed")].tolist() == [75, 0, 0, 0]


@pytest.mark.parametrize("corners", [(0, 0, 0, 0), (0, 0, 1, 1), (0, 0, 0.1, 0.1)])
def test_hovering_over_a_marker_without_a_box_on_it_confirms_nothing(corners):
    episode, outcomes, _ = run_episode(SEARCH, steer_to_nearest_marker, 1, make_fixed_detector(corners))
    assert outcomes == {"timeout"} and episode.steps[0] * SEARCH.step_s == 90
    assert np.linalg.norm((episode.ends - episode.aims)[0, :2]) < 1
    assert episode.figures["markers_found"] == 0 and np.isnan(episode.figures["time_to_find_s"])


def test_a_collision_fails_a_search_that_finds_every_marker():
    def choose_actions(state):
        return steer_to_nearest_marker(state) + np.array([[0, 0, 0], [0, 0, 0], [0, 1, 0], [0, 0, 0]])

    episode, outcomes, _ = run_episode(SEARCH, choose_actions, seed=1)
    assert not episode.success and outcomes == {"all_found", "collision"}


def test_ground_counts_once_however_long_it_is_seen():
    single_uav = SEARCH.changed({"uavs.starts": [[2, 2, 12]], "max_steps": 5})
    episode, _, task = run_episode(single_uav, lambda state: 0)
    assert episode.figures["ground_covered"] == pytest.approx((20 / 120) ** 2)
    assert episode.rewards[0, task.reward_names.index("ground")] == pytest.approx(100 * (20 / 120) ** 2)


def follow_cart(state, turn=2.0):
    way = to_heading(FOLLOW.mission.aims(state) - state.position, state.yaw)[0, 0]
    bearing, speed = np.arctan2(way[1], way[0]), (np.hypot(*way[:2]) - 5) / 5
    return speed * np.cos(bearing), speed * np.sin(bearing), 0, turn * bearing


def test_following_for_a_minute_succeeds():
    episode, outcomes, _ = run_episode(FOLLOW, follow_cart)
    assert episode.success and outcomes == {"followed"} and episode.steps[0] * FOLLOW.step_s == 60
    assert episode.figures["share_in_view"] > 0.95


def test_three_seconds_without_a_true_box_fail_whatever_the_detector_says():
    unseen = []

    def choose_actions(state):
        unseen.append(not state.true_boxes.any())
        return (*follow_cart(state)[:3], 0.3)

    _, outcomes, _ = run_episode(FOLLOW, choose_actions, detector=make_fixed_detector((0.4, 0.4, 0.6, 0.6)))
    assert outcomes == {"lost_sight"} and unseen[-12:] == [False, *[True] * 11]


def test_falling_behind_fails():
    episode, outcomes, _ = run_episode(FOLLOW.changed({"mission.turn_dps": 0, "scatter": []}), lambda state: 0)
    assert outcomes == {"left_behind"} and 25 < np.linalg.norm(episode.ends - episode.aims) < 26


def test_the_cart_keeps_its_speed_its_square_and_clear_of_pillars_and_its_seed_decides_its_way():
    task, seeds = Task(TaskConfig(FOLLOW), 100), [*range(99), 0]
    for world, seed in enumerate(seeds):
        task.begin(world, seed)
    state, track = task.state, [task.state.poses[:, 0, :2].copy()]
    assert np.linalg.norm(state.position[:, 0, :2] - track[0], axis=1) == pytest.approx(12)
    for step in range(FOLLOW.max_steps):
        state.steps[:] = step
        FOLLOW.mission.advance(state, np.ones(len(seeds), bool))
        track.append(state.poses[:, 0, :2].copy())
    track, pillars = np.array(track), np.array([draw_layout(FOLLOW, seed).solids[2:] for seed in seeds])
    speeds = np.linalg.norm(np.diff(track, axis=0), axis=-1) / FOLLOW.step_s
    assert 1 <= speeds.min() < 1.1 and 3.9 < speeds.max() <= 4
    assert pillars.shape[1] == 60 and 50 < np.abs(track).max() < 75
    assert (np.linalg.norm(track[:, :, None] - pillars[..., 1:3], axis=-1) - pillars[..., 4]).min() > 1.7
    assert (track[:, 0] == track[:, -1]).all() and pdist(track[-1, :-1]).min() > 0


@pytest.mark.parametrize(
    ("scenario", "changes", "words"),
    [
        (SWARM, {"mission.uavs": 256}, "max_steps: is too few"),
        (SWARM, {"mission.distance_m": 30}, "follows from `uavs`"),
        (SWARM, {"mission.spacing_m": 2}, "spacing_m"),
        (SEARCH, {"mission.side_m": 500}, "does not fit"),
        (FOLLOW, {"uavs.starts": [[0, 0, 6]]}, "behind the cart"),
        (FOLLOW, {"mission.behind_m": 30}, "leash_m"),
    ],
)
def test_a_mission_that_cannot_be_flown_is_refused(scenario, changes, words):
    with pytest.raises(SkysweepError, match=words):
        scenario.changed(changes)
