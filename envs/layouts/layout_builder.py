"""Completing a mission's layout with what the site adds: obstacles, drift, appearance and dynamics."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from ...core.arrays import FloatArray
from ..config.scene_config import ObstacleConfig, Site
from ..geometry.primitives import (
    BOX,
    CENTRE,
    COLOUR,
    HALF,
    SHAPE,
    SOLID_COLUMNS,
    make_obstacle_solids,
    solid,
    stack_solids,
    to_upright_bounds,
)
from .layout import Appearance, Layout

_NO_SOLIDS = np.zeros((0, SOLID_COLUMNS))
_RGB = slice(COLOUR, COLOUR + 3)
_MAX_CONTRAST = 1.5
_MAX_GROUND_REFINEMENT = 40.0  # times finer than the scenario's patches
_SCENERY_M = (40.0, 160.0)  # how far outside the bounds distant buildings stand
_SCENERY_HALF_M = ((4.0, 4.0, 5.0), (14.0, 14.0, 30.0))


def spread_starts(site: Site, rng: np.random.Generator, starts: FloatArray | None = None) -> FloatArray:
    """Return `starts`, by default the site's own, each moved within `uavs.spread`."""
    starts = np.array(site.uavs.starts) if starts is None else starts
    return starts + rng.uniform(-1, 1, starts.shape) * site.uavs.spread


def target_at(site: Site, centre: FloatArray, yaw: float = 0.0) -> FloatArray:
    """Return a solid with the shape, size and colour of the site's target."""
    assert site.target
    return solid(site.target.shape, centre, site.target.size, site.target.colour, yaw)


def furnish(
    site: Site,
    rng: np.random.Generator,
    starts: FloatArray,
    *,
    goals: FloatArray | None = None,
    headings: FloatArray | None = None,
    solids: FloatArray = _NO_SOLIDS,
    targets: int = 0,
    moving: int = 0,
    velocities: FloatArray | None = None,
    tilts: FloatArray | None = None,
) -> Layout:
    """Return an episode's layout. Of the mission's `solids`, the first `targets` get boxes and `moving` move."""
    drift, randomisation = rng.uniform(-1, 1, 3) * site.drift_spread_mps, site.randomise
    solids = solids if solids.shape[1:] == (SOLID_COLUMNS,) else stack_solids(solids)
    parts = [solids, _get_fixed_solids(_IdentityKey(site.obstacles))]
    if site.scatter:
        from .obstacle_sampler import sample_obstacles  # needs Numba, which the onboard loop lacks

        points = starts if goals is None else np.concatenate([starts, goals])
        parts.append(sample_obstacles(site, points, to_upright_bounds(solids) if len(solids) else solids, rng))
    lag, thrust, drag = (1 + rng.uniform(-1, 1, 3) * randomisation.flight).tolist()
    appearance = _draw_appearance(site, rng)
    if randomisation.terrain and randomisation.textures:
        appearance = _randomise_terrain(appearance, randomisation.terrain, rng)
    if randomisation.scenery:
        parts.append(draw_distant_buildings(site, int(rng.integers(randomisation.scenery + 1)), rng))
    all_solids = np.concatenate(parts)
    if randomisation.shades:
        _randomise_shades(all_solids[len(solids) :], randomisation.shades, rng)
    dynamics: dict[str, Any] = {"velocities": velocities, "tilts": tilts} | _draw_dynamics(site, len(starts), rng)
    return Layout(
        starts, all_solids, drift, appearance, (lag, thrust, drag), targets, moving, headings, goals, **dynamics
    )


def _draw_dynamics(site: Site, uav_count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return the layout's wind and vehicle variation. A child generator keeps the rest of the episode unchanged."""
    variation, wind = site.randomise.vehicle, site.wind
    if wind.is_calm and not any(vars(variation).values()):
        return {}
    (rng,) = rng.spawn(1)
    fields: dict[str, Any] = {"vehicle_variation": variation.draw_variation(uav_count, rng)}
    if not wind.is_calm:
        speed, origin = rng.uniform(*wind.speed_mps), math.radians(rng.uniform(*wind.from_deg))
        fields["wind_mps"] = -speed * math.cos(origin), -speed * math.sin(origin), 0.0
        fields["wind_seed"] = int(rng.integers(2**24))
    return fields


def draw_distant_buildings(site: Site, count: int, rng: np.random.Generator) -> FloatArray:
    """Return grey boxes around the bounds, too far away to collide with."""
    spans = np.array([site.bounds.north, site.bounds.east])
    bearing = rng.uniform(0, 2 * np.pi, count)
    direction = np.stack([np.cos(bearing), np.sin(bearing)], axis=1)
    to_edge = (np.ptp(spans, axis=1) / 2 / np.maximum(np.abs(direction), 1e-9)).min(axis=1)
    rows = np.zeros((count, SOLID_COLUMNS))
    rows[:, SHAPE], rows[:, HALF : HALF + 3] = BOX, rng.uniform(*_SCENERY_HALF_M, (count, 3))
    outward = np.sign(direction) * rows[:, HALF : HALF + 2]
    distance = to_edge + rng.uniform(*_SCENERY_M, count)
    rows[:, CENTRE : CENTRE + 2] = spans.mean(axis=1) + direction * distance[:, None] + outward
    rows[:, CENTRE + 2], rows[:, _RGB] = rows[:, HALF + 2], rng.uniform(40, 180, (count, 1))
    return rows


class _IdentityKey:
    """A cache key. Hashing the obstacles themselves would take longer than the rest of a draw."""

    def __init__(self, obstacles: tuple[ObstacleConfig, ...]) -> None:
        self.obstacles = obstacles

    def __hash__(self) -> int:
        return id(self.obstacles)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _IdentityKey) and other.obstacles is self.obstacles


@lru_cache(maxsize=8)
def _get_fixed_solids(key: _IdentityKey) -> FloatArray:
    return make_obstacle_solids(key.obstacles)


def _randomise_shades(solids: FloatArray, strength: float, rng: np.random.Generator) -> None:
    """The random colours are all near grey, so that none resembles a target."""
    darkest, lightest = np.sort(rng.uniform(15, 215, 2))
    random = rng.uniform(darkest, lightest, (len(solids), 1)) + rng.uniform(-15, 15, (len(solids), 3))
    solids[:, _RGB] += min(1.0, 2 * strength * rng.random()) * (random - solids[:, _RGB])


def _randomise_terrain(appearance: Appearance, strength: float, rng: np.random.Generator) -> Appearance:
    size, tone, contrast = (strength * rng.uniform((-1, -0.6, -0.3), (0.2, 0.6, 1.2))).tolist()
    ground = tuple(np.minimum(np.array(appearance.ground) * (1 + tone), 255).tolist())
    contrast = min(appearance.ground_contrast * (1 + contrast), _MAX_CONTRAST)
    return replace(
        appearance,
        patch_size=appearance.patch_size * _MAX_GROUND_REFINEMENT**size,
        ground=ground,
        ground_contrast=contrast,
    )


def _draw_appearance(site: Site, rng: np.random.Generator) -> Appearance:
    randomisation, default = site.randomise, Appearance()
    seed, ground, sky = site.ground.texture_seed, default.ground, default.sky
    if randomisation.textures:
        seed = int(rng.integers(2**31))
        ground, sky = (tuple(np.minimum(tone * rng.uniform(0.75, 1.25, 3), 255).tolist()) for tone in (ground, sky))
    if randomisation.dusk:
        sky = tuple((np.array(sky) * (1 - randomisation.dusk * rng.random())).tolist())
    brightness_offset, sun_offset = (rng.uniform(-1, 1, 2) * randomisation.light).tolist()
    sun = default.sun_azimuth_deg + 180 * sun_offset
    appearance = Appearance(seed, site.ground.patch_size, ground, sky, site.light * (1 + brightness_offset), sun)
    if not (randomisation.sky or randomisation.shades):
        return appearance
    # A negative draw for the clouds or the walls gives no pattern.
    glow, clouds, walls, ground_offset = rng.uniform((-1, -1, -1, -1), (1, 3, 1.5, 0.5)).tolist()
    return replace(
        appearance,
        sky_glow=glow * randomisation.sky,
        cloud_contrast=min(max(clouds, 0) * randomisation.sky, _MAX_CONTRAST),
        wall_contrast=min(max(walls, 0) * randomisation.shades, _MAX_CONTRAST),
        ground_contrast=default.ground_contrast * (1 + ground_offset * randomisation.shades * randomisation.textures),
    )
