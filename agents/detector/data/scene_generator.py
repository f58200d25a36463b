"""Generates the geometry and appearance of the detector's training scenes."""

import math
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from ....core.arrays import BoolArray, FloatArray
from ....envs.geometry.primitives import BOX, CENTRE, COLOUR, CYLINDER, HALF, SHAPE, SOLID_COLUMNS, SPHERE, YAW
from ....envs.layouts.layout import Appearance, Layout, draw_layout
from ....envs.scene.scenario import Scenario
from .pose_sampler import CameraPoseSampler

_CENTRE, _HALF, _COLOUR = slice(CENTRE, CENTRE + 3), slice(HALF, HALF + 3), slice(COLOUR, COLOUR + 3)
DECOY_WIDTH = 3  # a solid at most this many times as wide as the target counts as a decoy
_MIN_TINT_DISTANCE = 0.3  # between the target and a solid of its shape, with each colour scaled to a peak of 1
# Grass, sand, soil, road and forest.
_GROUNDS = [(104, 128, 82), (175, 155, 115), (120, 92, 66), (115, 115, 118), (60, 85, 45)]
_SKIES = [(150, 190, 235), (200, 203, 208), (85, 130, 205), (225, 190, 160)]  # fair, overcast, deep and at dusk


class SceneDistribution(Enum):
    VARIED = auto()  # other decoys, buildings, ground, sky and light; most views are aimed at the target or a decoy
    MISSION = auto()  # the scenario's own worlds, with the same aim
    ROUTE = auto()  # the scenario's own worlds, seen on the way from the starts to the target


def is_seen_from_any_side(scenario: Scenario) -> bool:
    """Return whether the UAVs' headings or the target's orientation can vary in `scenario`."""
    layout = draw_layout(scenario, 0)
    return scenario.action.turns or layout.headings is not None or layout.moving > 0


def draw_scene(
    scenario: Scenario, seed: list[int], views: int, distribution: SceneDistribution, turns: bool = False
) -> Layout:
    """Sample a static layout with one target and `views` camera poses, whose headings are random if `turns`."""
    rng = np.random.default_rng([*seed, 1])
    layout = draw_layout(scenario, seed)
    solids = np.vstack([layout.solids[rng.integers(layout.targets)], layout.solids[layout.targets :]])
    look = layout.look
    if distribution is SceneDistribution.VARIED:
        solids, look = _randomise_solids(solids, turns, rng), randomise_appearance(look, rng)
    decoys = np.flatnonzero(is_decoy(solids))
    hard = decoys[_has_similar_colour(solids[decoys], solids[0])]
    pose_sampler = CameraPoseSampler(
        scenario.uavs, layout.starts, solids, np.concatenate([decoys, hard, hard]), turns, rng
    )
    starts, headings = pose_sampler.draw(views, on_route=distribution is SceneDistribution.ROUTE)
    return Layout(starts, solids, layout.drift, look, layout.flight_scale, headings=headings if turns else None)


def is_decoy(solids: FloatArray) -> BoolArray:
    small = solids[:, HALF : HALF + 2].max(1) <= DECOY_WIDTH * solids[0, _HALF].max()
    small[0] = False
    return small


def randomise_appearance(look: Appearance, rng: np.random.Generator) -> Appearance:
    """Return a randomised `look`. With probability 0.25, only the ground texture changes."""
    look = replace(look, texture_seed=int(rng.integers(2**31)))
    if rng.random() < 0.25:
        return look
    ground, sky = (
        np.minimum((rng.choice(others) if rng.random() < 0.5 else own) * rng.uniform(0.72, 1.28, 3), 255)
        for own, others in ((np.array(look.ground), _GROUNDS), (np.array(look.sky), _SKIES))
    )
    return replace(
        look,
        patch_size=look.patch_size * 2 ** rng.uniform(-4, 1.5),
        ground=tuple(ground),
        sky=tuple(sky),
        brightness=rng.uniform(0.55, 1.45),
        sun_azimuth_deg=rng.uniform(0, 360),
        ground_contrast=rng.uniform(0.1, 1.1),
        sky_glow=rng.uniform(-0.3, 0.3),
        cloud_contrast=max(rng.uniform(-0.6, 1.2), 0),
        wall_contrast=max(rng.uniform(-0.7, 1.4), 0),
    )


def _randomise_solids(solids: FloatArray, turns: bool, rng: np.random.Generator) -> FloatArray:
    target, decoy = _randomise_target(solids[0], rng), is_decoy(solids)
    scenery = solids[1:][~decoy[1:]]
    scenery = scenery[rng.random(len(scenery)) < rng.choice([0, 0.7, 1])]
    scenery[:, CENTRE : CENTRE + 2] += rng.uniform(-8, 8, 2)
    own = rng.permutation(solids[decoy])[:6]
    own[:, _HALF] *= rng.uniform(0.75, 1.35, (len(own), 1))
    decoys = _move_to_ground(np.vstack([own, _sample_similar_decoys(target, rng)]), target, 15, rng)
    decoys[:, CENTRE + 2] += (rng.random(len(decoys)) < 0.25) * (target[CENTRE + 2] - target[HALF + 2])  # as it floats
    buildings = _move_to_ground(_sample_buildings(target, rng), target, 30, rng)
    pillars = _move_to_ground(_sample_pillars(target, rng), target, 12, rng)
    others = np.vstack([scenery, decoys, buildings, pillars])
    apart = np.abs(others[:, _CENTRE] - target[_CENTRE]) > others[:, _HALF] + target[_HALF]
    solids = np.vstack([target, _sample_carrier(target, rng), others[apart.any(1)]])
    solids[:, YAW] += turns * rng.uniform(0, 2 * math.pi, len(solids))
    return solids


def _randomise_target(target: FloatArray, rng: np.random.Generator) -> FloatArray:
    target = target.copy()
    if rng.random() < 0.25:
        target[_HALF] *= rng.uniform(0.75, 1.4)
        target[CENTRE + 2] = target[HALF + 2] + rng.uniform(0, 2 * max(target[CENTRE + 2], 1))
    if rng.random() < 0.35:  # on the ground, or a little above it
        target[CENTRE + 2] = target[HALF + 2] * max(rng.uniform(0, 2), 1)
    return target


def _sample_carrier(target: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return a box under a target that is slightly above the ground, or an empty array."""
    row, height = target.copy(), target[CENTRE + 2] - target[HALF + 2]
    row[SHAPE], row[_COLOUR] = BOX, rng.uniform(20, 140) + rng.uniform(0, 40, 3)
    row[HALF : HALF + 2] *= rng.uniform(0.9, 1.6, 2)
    row[CENTRE + 2] = row[HALF + 2] = height / 2
    return _exclude_ambiguous(row[None], target)[: int(0 < height <= target[HALF + 2])]


def _sample_pillars(target: FloatArray, rng: np.random.Generator) -> FloatArray:
    rows = np.zeros((rng.choice([0, 0, 8]), SOLID_COLUMNS))
    rows[:, SHAPE], rows[:, _COLOUR] = CYLINDER, rng.uniform(40, 190) + rng.uniform(-25, 25, 3)
    rows[:, _HALF] = rng.uniform((0.3, 4), (1.3, 10), (len(rows), 2))[:, [0, 0, 1]] * target[_HALF].max()
    return _exclude_ambiguous(rows, target)


def _sample_similar_decoys(target: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return decoys with the target's colour in another shape, and its shape in other colours."""
    rows = np.tile(target, (3, 1))
    rows[0, SHAPE] = rng.choice([shape for shape in (BOX, SPHERE, CYLINDER) if shape != target[SHAPE]])
    if SPHERE not in (rows[0, SHAPE], target[SHAPE]):  # from the side, only its proportions tell a cylinder from a box
        rows[0, _HALF] *= (0.5, 0.5, rng.uniform(2, 4))
    rows[:, _HALF] *= rng.uniform(0.75, 1.5, (3, 1))
    rows[1:, _COLOUR] = rng.uniform(0, 255, (2, 3))
    return _exclude_ambiguous(rows, target)


def _sample_buildings(target: FloatArray, rng: np.random.Generator) -> FloatArray:
    count = rng.integers(8)
    rows = np.zeros((count, SOLID_COLUMNS))
    rows[:, SHAPE] = rng.choice([BOX, BOX, BOX, CYLINDER], count)
    rows[:, _HALF] = rng.uniform((0.5, 0.5, 2), (7, 7, 20), (count, 3)) * target[_HALF].max()
    rows[:, _COLOUR] = (rng.uniform(30, 200, (count, 1)) + rng.normal(0, 25, (count, 3))).clip(0, 255)
    return _exclude_ambiguous(rows, target)


def _exclude_ambiguous(rows: FloatArray, target: FloatArray) -> FloatArray:
    """Drop the solids that would match `target` under different lighting."""
    return rows[(rows[:, SHAPE] != target[SHAPE]) | ~_has_similar_colour(rows, target)]


def _has_similar_colour(rows: FloatArray, target: FloatArray) -> BoolArray:
    peak, target_peak = rows[:, _COLOUR].max(1, initial=1), target[_COLOUR].max(initial=1)
    tint_distance = np.abs(rows[:, _COLOUR] / peak[:, None] - target[_COLOUR] / target_peak).max(1)
    return (tint_distance <= _MIN_TINT_DISTANCE) & (np.abs(np.log(peak / target_peak)) < 1)


def _move_to_ground(rows: FloatArray, target: FloatArray, radius: float, rng: np.random.Generator) -> FloatArray:
    """Place `rows` on the ground within `radius` target widths of `target`."""
    shift = rng.uniform(-1, 1, (len(rows), 2)) * radius * 2 * target[_HALF].max()
    rows[:, CENTRE : CENTRE + 2], rows[:, CENTRE + 2] = target[CENTRE : CENTRE + 2] + shift, rows[:, HALF + 2]
    return rows
