"""Each batched entry point gives the same result on every backend."""

from types import SimpleNamespace

import numpy as np
import pytest

from skysweep.core.arrays import NUMPY, Backend, to_numpy
from skysweep.envs.geometry import bounding_boxes, transforms
from skysweep.envs.geometry.collision_checks import CollisionChecker
from skysweep.envs.geometry.neighbours import find_nearest
from skysweep.envs.geometry.primitives import solid
from skysweep.envs.geometry.queries import GeometryBuffers, fill_clearance, find_contacts, find_line_of_sight
from skysweep.envs.geometry.spatial_hash import SpatialHash, move_solids
from skysweep.envs.layouts.layout import Appearance
from skysweep.envs.readings import Imager, Rays, Sensors
from skysweep.envs.rendering.shading import pack_appearance
from skysweep.envs.sensors.image_noise import add_exposure_noise, add_speckle_noise
from skysweep.envs.simulators.embedded.sensor_renderer import SensorRenderer

WALL = solid("box", (5.5, 0, 5), (1, 4, 10), "#808080")


def make_geometry(*solids, moving=0):
    own = SpatialHash.empty(1).store_solids(0, np.array(solids), moving)
    return GeometryBuffers(own, SpatialHash.empty(1), np.zeros((1, 2), np.int64))


def run_entry_points(backend, scenario):
    rng, convert = np.random.default_rng(0), backend.from_numpy
    generator = SimpleNamespace(
        random=lambda *arguments: convert(rng.random(*arguments)),
        integers=lambda high, size: convert(rng.integers(high, size=size)),
    )
    solids = [
        solid(shape, rng.uniform(0, 12, 3), (1, 2, 3), "#808080", 1) for shape in ("box", "sphere", "cylinder") * 9
    ]
    geometry, shape = make_geometry(*solids, moving=1).to_backend(backend), (1, 12)
    paths = convert(rng.uniform(0, 12, (*shape, 1, 3)) + rng.uniform(-1, 1, (*shape, 3, 3)))
    mask, position = convert(np.arange(12)[None] != 4), paths[:, :, -1]
    move_solids(geometry.own, convert(np.full((1, 1, 4), 6.0)), convert([1]))
    contact, fraction, clearance = (
        backend.make_zeros(shape, bool),
        backend.make_zeros(shape),
        backend.make_zeros(shape) + 3,
    )
    find_contacts(geometry, mask, paths, convert(np.linspace(0.1, 1, 12)), contact, fraction)
    fill_clearance(geometry, position, mask, clearance)
    boxes = convert(np.sort(rng.random((5, 3, 4))))
    states = backend.make_zeros((*shape, 17))
    states[..., :3] = position
    cameras = {kind: Imager(kind, 12, 10) for kind in ("depth", "grey", "boxes")}
    renderer = SensorRenderer(shape, Sensors(cameras, {"lidar": Rays.from_beam_count(5, 9)}), backend)
    renderer.render(geometry, convert([1]), states, mask, convert(pack_appearance(Appearance())[None]))
    return renderer.outputs | {
        "outcome": CollisionChecker(scenario, backend)(paths, contact, mask, fraction),
        "fraction": fraction,
        "clearance": clearance,
        "visible": find_line_of_sight(geometry, position, mask[:, None]),
        "neighbours": find_nearest(position, mask, 3, 6, convert(rng.random((12, 12)) < 0.7))[0],
        "distances": find_nearest(position, mask, 3, 6)[1],
        "exposed": add_exposure_noise(convert(rng.integers(256, size=(2, 3, 4, 9), dtype=np.uint8)), 0.3, 5, generator),
        "speckled": add_speckle_noise(convert(rng.random((2, 4, 9))), 0.1, 1, generator),
        "lengths": transforms.compute_norms(transforms.to_heading(position, clearance)[..., :1]),
        "largest": bounding_boxes.to_box_values(bounding_boxes.select_largest_box(boxes)),
        "overlap": bounding_boxes.compute_iou(boxes[:, 0], boxes[:, 1]),
    }


def assert_results_match(actual, expected):
    for name, values in expected.items():
        tolerance = 1 if values.dtype == np.uint8 else 1e-3
        np.testing.assert_allclose(to_numpy(actual[name]).astype(float), values, atol=tolerance, err_msg=name)


@pytest.mark.slow
def test_torch_tensors_match_numpy_arrays(three_gaps):
    expected = run_entry_points(NUMPY, three_gaps)
    assert_results_match(run_entry_points(Backend("cpu"), three_gaps), expected)
    for name, values in run_entry_points(Backend("meta"), three_gaps).items():
        assert (values.shape, values.device.type) == (expected[name].shape, "meta")


def test_contact_fraction_depends_on_each_uav_radius():
    paths = np.linspace(
        [(0, 0, 5), (0, 0, 5), (0, 9, 5), (0, 9, 5)], [(10, 0, 5), (10, 0, 5), (0, 9, -5), (9, 9, 5)], 3, axis=1
    )
    contact, fraction = np.zeros((1, 4), bool), np.zeros((1, 4))
    find_contacts(make_geometry(WALL), ~contact, paths[None], np.array([0.5, 2, 1, 1]), contact, fraction)
    assert contact[0].tolist() == [True, True, True, False]
    assert fraction[0] == pytest.approx([0.45, 0.3, 0.4, 1])


def test_solid_blocks_line_of_sight():
    position = np.array([[[0, 0, 5.0], [9, 0, 5], [9, 9, 5]]])
    visible = find_line_of_sight(make_geometry(WALL), position, ~np.eye(3, dtype=bool))
    assert visible[0].astype(int).tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]


def test_neighbour_mask_excludes_pairs():
    position, allowed = np.array([[[0, 0, 0.0], [1, 0, 0], [3, 0, 0]]]), np.ones((3, 3), bool)
    allowed[0, 1] = False
    indices, distances = find_nearest(position, np.ones((1, 3), bool), 2, 10, allowed)
    assert indices[0].tolist() == [[2, -1], [0, 2], [1, 0]]
    assert distances[0, 0].tolist() == [3, np.inf]


def test_renderer_skips_uavs_without_the_sensor_and_draws_each_radius():
    camera = Imager("depth", 9, 9, agents=range(1, 2))
    renderer, states = SensorRenderer((1, 2), Sensors({"depth": camera}), radii=[1, 0.2]), np.zeros((1, 2, 17))
    states[0, :, :3] = (4, 0, 50), (0, 0, 50)
    renderer.render(
        make_geometry(WALL), np.zeros(1, int), states, np.ones((1, 2), bool), pack_appearance(Appearance())[None]
    )
    assert renderer.outputs["depth"][0, :, 4, 4] == pytest.approx([0, 3])
