"""Runs the simulator's kernels on a device and on the CPU with the same inputs, and compares their results."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import NUMPY, Array, Backend, FloatArray, to_numpy
from ....core.errors import SkysweepError
from ...config.scene_config import UAV_RADIUS, Site
from ...config.vehicle_config import VehicleConfig, load_vehicle
from ...dynamics.fleet import Fleet
from ...geometry.collision_checks import CollisionChecker
from ...geometry.neighbours import find_nearest
from ...geometry.primitives import CENTRE, HALF, POSE, SHAPES, solid, stack_solids
from ...geometry.queries import GeometryBuffers, fill_clearance, find_contacts, find_line_of_sight
from ...geometry.spatial_hash import SpatialHash, move_solids
from ...layouts.layout import Appearance, Layout
from ...readings import Imager, Rays, Sensors, count_points_in_step
from ...rendering.shading import pack_appearance
from ...scene.scenario import load_scenario
from ...sensors.image_noise import add_exposure_noise, add_speckle_noise
from .sensor_renderer import SensorRenderer

_MIN_UAV_SAMPLES = 128
_TOLERANCE, _GREY_LEVEL_TOLERANCE = 5e-3, 2
_MAX_MISMATCH_FRACTION = 0.005  # a ray that grazes an edge can hit in one precision and miss in the other


@dataclasses.dataclass(frozen=True)
class KernelCase:
    """The scenario, episodes, sensors and vehicles (one for each UAV) to run the kernels on."""

    site: Site
    layouts: Sequence[Layout]
    sensors: Sensors
    vehicles: Sequence[VehicleConfig] | None = None


def check_device_kernels(backend: Backend, case: KernelCase | None = None) -> str:
    """Return a summary, or raise SkysweepError if `backend` disagrees with the CPU. By default, check every kernel."""
    case = case or make_default_case()
    mismatches = measure_mismatches(run_kernels(backend, case), run_kernels(NUMPY, case))
    if failures := [f"{name} ({value:.1%})" for name, value in mismatches.items() if value > _MAX_MISMATCH_FRACTION]:
        raise SkysweepError(
            f"the simulator's kernels on {backend.device} differ from the CPU's in more than "
            f"{_MAX_MISMATCH_FRACTION:.1%} of the values of {', '.join(failures)}; set compute.gpus=0 to use the CPU"
        )
    return f"{len(mismatches)} kernel outputs on {backend.device} match the CPU's"


def measure_mismatches(actual: dict[str, Array], expected: dict[str, NDArray[Any]]) -> dict[str, float]:
    """Return the fraction of each output's values that differ by more than rounding. NaN counts as a mismatch."""
    mismatches = {}
    for name, values in expected.items():
        atol, rtol = (_GREY_LEVEL_TOLERANCE, 0) if values.dtype == np.uint8 else (_TOLERANCE, 1e-4)
        is_close = np.isclose(to_numpy(actual[name]).astype(float), values.astype(float), rtol, atol)
        mismatches[name] = float(np.count_nonzero(~is_close) / max(values.size, 1))
    return mismatches


def make_default_case() -> KernelCase:
    """Return a case with every shape, sensor kind and dynamics model, with tilted and moving solids and patterns."""
    rng, site, layouts = np.random.default_rng(0), load_scenario("three-gaps"), []
    for seed in range(4):
        solids = []
        for index in range(40):
            centre, size = rng.uniform((10, -20, 1), (50, 20, 8)), rng.uniform(0.5, (5, 5, 16))
            yaw, roll, pitch = rng.uniform(-3, 3, 3) * (1, index % 2, index % 2)
            colour = f"#{rng.integers(2**24):06x}"
            solids.append(solid(SHAPES[index % 3], centre, size.tolist(), colour, yaw, roll=roll, pitch=pitch))
        look = Appearance(2**31 + seed, sky_glow=0.1 * seed, cloud_contrast=0.2 * seed, wall_contrast=0.2 * seed)
        layouts.append(Layout(np.array(site.uavs.starts), np.array(solids), np.zeros(3), look, targets=3, moving=2))
    cameras = {
        "depth": Imager("depth", 24, 12),
        "grey": Imager("grey", 20, 20, pitch_deg=-60, hides_targets=True),
        "colour": Imager("colour", 28, 18, stabilised=False),
        "true_boxes": Imager("boxes", 84, 84, targets=3),
    }
    vehicles = [load_vehicle("airsim"), load_vehicle("airsim"), load_vehicle("airsim-fit")]
    return KernelCase(site, layouts, Sensors(cameras, {"lidar": Rays.from_beam_count(12, 30)}), vehicles)


def run_kernels(backend: Backend, case: KernelCase) -> dict[str, Array]:
    """Return each kernel's outputs. No kernel's input is another's output, so rounding errors do not accumulate."""
    uav_count = len(case.layouts[0].starts)
    layouts = [*case.layouts] * math.ceil(_MIN_UAV_SAMPLES / uav_count / len(case.layouts))
    rng, convert, shape = np.random.default_rng(0), backend.from_numpy, (len(layouts), uav_count)
    host_paths = np.array([_sample_paths(layout, count_points_in_step(case.site.step_s), rng) for layout in layouts])
    paths, position, mask = convert(host_paths), convert(host_paths[:, :, -1]), convert(rng.random(shape) < 0.9)
    geometry = _make_geometry(backend, layouts, rng)

    contact, fraction, clearance = (backend.make_zeros(shape, dtype) for dtype in (bool, float, float))
    find_contacts(geometry, mask, paths, convert(UAV_RADIUS * rng.uniform(0.5, 2, uav_count)), contact, fraction)
    clearance += 5
    fill_clearance(geometry, position, mask, clearance)
    outputs = {"contacts": contact, "contact fractions": fraction, "clearance": clearance}
    outputs["hazards"] = CollisionChecker(case.site, backend)(paths, contact, mask, fraction)
    if uav_count > 1:
        outputs["neighbours"], outputs["neighbour distances"] = find_nearest(position, mask, 2, 20)
        outputs["line of sight"] = find_line_of_sight(geometry, position, mask[:, None])

    renderer = SensorRenderer(shape, case.sensors, backend)
    attitudes = rng.uniform(-1, 1, (*shape, 3)) * (0.5, 0.5, math.pi)
    states = convert(np.concatenate([host_paths[:, :, -1], np.zeros((*shape, 3)), attitudes], axis=-1))
    targets = convert([min(layout.targets, len(layout.solids)) for layout in layouts])
    renderer.render(geometry, targets, states, mask, convert([pack_appearance(layout.look) for layout in layouts]))
    outputs |= {f"sensor {name}": values for name, values in renderer.outputs.items()}

    generator = _HostGenerator(backend, rng)
    outputs["exposure"] = add_exposure_noise(
        convert(rng.integers(256, size=(8, 3, 9, 11), dtype=np.uint8)), 0.3, 9, generator
    )
    outputs["depth noise"] = add_speckle_noise(convert(rng.random((8, 9, 11))), 0.3, 1, generator)
    return outputs | {"dynamics": _simulate_flight(backend, case, rng)}


@dataclasses.dataclass(frozen=True)
class _HostGenerator:
    """Gives the same random numbers on every backend."""

    backend: Backend
    rng: np.random.Generator

    def random(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.backend.from_numpy(self.rng.random(shape, dtype))

    def integers(self, high: int, size: tuple[int, ...]) -> Array:
        return self.backend.from_numpy(self.rng.integers(high, size=size))


def _sample_paths(layout: Layout, point_count: int, rng: np.random.Generator) -> FloatArray:
    """Return a random path for each UAV, near a solid or a start."""
    centres = np.vstack([layout.starts, layout.solids[:, CENTRE:HALF]])
    centre = centres[rng.integers(len(centres))]
    starts = centre + rng.uniform(-4, 4, (len(layout.starts), 1, 3)) * math.sqrt(len(layout.starts))
    starts[..., 2] = 0.3 + np.abs(starts[..., 2]) % 12
    return starts + np.cumsum(rng.uniform(-1, 1, (len(starts), point_count, 3)) * (1, 1, 0.1), axis=1)


def _make_geometry(backend: Backend, layouts: Sequence[Layout], rng: np.random.Generator) -> GeometryBuffers:
    """Index the layouts and move their moving solids. The first world keeps its static solids in the shared hash."""
    solids = [stack_solids(layout.solids) for layout in layouts]
    counts = [min(layout.moving, len(layout.solids)) for layout in layouts]
    own, shares = SpatialHash.empty(len(layouts)), np.zeros((len(layouts), 2), np.int64)
    shares[0] = max(layouts[0].targets, counts[0]), len(solids[0])
    poses = rng.uniform(-1, 1, (len(layouts), max(counts), len(POSE)))
    for world, (rows, count) in enumerate(zip(solids, counts, strict=True)):
        own = own.store_solids(world, rows if world else rows[: shares[0, 0]], count)
        poses[world, :count] += rows[:count, POSE]
    geometry = GeometryBuffers(own, SpatialHash.empty(1).store_solids(0, solids[0]), shares).to_backend(backend)
    if any(counts):
        move_solids(geometry.own, backend.from_numpy(poses), backend.from_numpy(counts))
    return geometry


def _simulate_flight(backend: Backend, case: KernelCase, rng: np.random.Generator) -> Array:
    """Return the position, velocity and attitude after one step in each control mode that the vehicles have."""
    shape = len(case.layouts), len(case.layouts[0].starts)
    fleet, results = Fleet(*shape, case.site.step_s, case.vehicles, case.site.wind, backend), []
    for mode in sorted(fleet.control_modes):
        for world, layout in enumerate(case.layouts):
            fleet.reset(world, dataclasses.replace(layout, headings=rng.uniform(-1, 1, shape[1])))
        setpoints = backend.from_numpy(rng.uniform(0.49, 0.51, (*shape, max(fleet.rotor_capacity, 4))))
        fleet.control(backend.from_numpy(np.full(shape[1], mode)), setpoints, backend.from_numpy(np.ones(shape, bool)))
        results.append(backend.xp.asarray(fleet.state[..., :9], copy=True))
    return backend.xp.stack(results)
