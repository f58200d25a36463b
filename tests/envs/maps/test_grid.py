import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.agents.planner.maps.grid_distances import compute_distances, find_best_moves
from skysweep.agents.planner.maps.grid_world import GridWorld
from skysweep.agents.planner.maps.problem_generator import generate_city_grid, generate_small_map, sample_problem
from skysweep.agents.planner.vin.hvin import measure_blocked_fractions
from skysweep.envs.maps.grid import MOVES, can_move, crop_window

seeds = st.integers(0, 2**32)


def test_diagonal_move_cannot_cut_corner():
    blocked = np.array([[False, True], [False, False]])
    assert not can_move(blocked, 0, 0, 1, 1)
    assert not can_move(blocked, 0, 0, -1, 0)
    assert compute_distances(blocked, 1, 1).tolist() == [[2, math.inf], [1, 0]]


def test_labels_include_every_optimal_move():
    blocked = np.zeros((3, 3), bool)
    best = find_best_moves(blocked, compute_distances(blocked, 2, 1))
    assert {MOVES[move] for move in np.flatnonzero(best[:, 0, 0])} == {(1, 0), (1, 1)}
    assert not best[:, 1, 2].any()


@given(seeds, st.integers(8, 24), st.booleans())
def test_generated_problem_labels_every_reachable_cell(seed, size, walls):
    rng = np.random.default_rng(seed)
    problem = sample_problem(generate_small_map(size, rng, walls), rng)
    labelled = find_best_moves(problem.blocked, problem.distance).any(axis=0)
    assert (labelled == (np.isfinite(problem.distance) & (problem.distance > 0))).all()
    assert labelled[problem.draw_route(rng).start[::-1]]


def test_city_is_deterministic_per_seed():
    first, again, other = (generate_city_grid(300, np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_crop_blocks_off_map_cells():
    assert np.argwhere(~crop_window(np.zeros((1, 2), bool), -1, -2, 4)).tolist() == [[3, 2], [3, 3]]


@given(seeds)
def test_blocked_fractions_are_clipped_to_the_map(seed):
    rng = np.random.default_rng(seed)
    blocked = rng.random((21, 30)) < 0.3
    fractions = measure_blocked_fractions(blocked, np.array([-9, -2, 7, 99]), np.array([3, 16]))
    assert fractions[0] == pytest.approx([1, blocked[3:16, :7].mean(), blocked[3:16, 7:].mean()])


def test_grid_world_rewards_optimal_moves_and_terminates_at_goal():
    rng = np.random.default_rng(0)
    problem = sample_problem(generate_small_map(16, rng), rng)
    world, best = GridWorld([problem]), find_best_moves(problem.blocked, problem.distance)
    image, arrived = world.reset(seed=0)[0], False
    while not arrived:
        y, x = divmod(image.argmax(), 16)
        image, reward, arrived, timed_out, info = world.step(best[:, y, x].argmax())
        assert reward > 0
        assert not timed_out
        assert not info["collided"]


@given(seeds, st.integers(1, 12), st.integers(1, 12))
def test_distances_satisfy_bellman_equation_under_can_move(seed, height, width):
    blocked = np.random.default_rng(seed).random((height, width)) < 0.3
    blocked[0, 0] = False
    distance = compute_distances(blocked, 0, 0)
    for y, x in np.argwhere(~blocked)[1:].tolist():
        totals = [distance[y + dy, x + dx] + math.hypot(dx, dy) for dx, dy in MOVES if can_move(blocked, x, y, dx, dy)]
        assert distance[y, x] == pytest.approx(min(totals, default=math.inf))
