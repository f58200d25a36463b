from contextlib import closing

import numpy as np
import pytest
import trimesh
from PIL import Image

import skysweep
from skysweep.agents.policies.team import Team
from skysweep.agents.trials import PpoTrial
from skysweep.core.errors import SkysweepError
from skysweep.envs.config.mesh_config import MeshOptions
from skysweep.envs.geometry.primitives import solid, stack_solids
from skysweep.envs.layouts.layout import Layout, draw_layout
from skysweep.envs.meshes import files
from skysweep.envs.meshes.files import Triangles, pack_model, read_triangles
from skysweep.envs.meshes.scene_mesh import SceneMesh, load_mesh
from skysweep.envs.readings import Imager, Rays, Sensors
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator
from skysweep.envs.simulators.mujoco.simulator import MujocoSimulator
from skysweep.envs.validation.free_space_grid import FreeSpaceGrid

WALL_BOUNDS = [[5, -1, 0], [6, 3, 4]]  # north, east and up


def write_wall(path, up="z", scale=1):
    wall = trimesh.creation.box(bounds=np.array(WALL_BOUNDS)[:, [1, 0, 2]])
    wall.visual.face_colors = (200, 40, 40, 255)
    if up == "y":
        wall.apply_transform(trimesh.transformations.rotation_matrix(-np.pi / 2, (1, 0, 0)))
    wall.apply_scale(scale).export(path)
    return path


@pytest.mark.parametrize(
    ("name", "up"), [("a.glb", "y"), ("a.gltf", "y"), ("a.dae", "y"), ("a.obj", "z"), ("a.STL", "z"), ("a.ply", "z")]
)
def test_each_format_keeps_its_origin_with_x_east_and_y_north(tmp_path, name, up):
    packed = pack_model(write_wall(tmp_path / name, up))
    for path in (tmp_path / name, packed):
        np.testing.assert_allclose(load_mesh(str(path), MeshOptions()).bounds, WALL_BOUNDS, atol=1e-5)


def test_collada_units_and_up_axis_are_read(shared):
    mesh = load_mesh(str(shared / "meshes/collapsed_industrial.dae"), MeshOptions())
    np.testing.assert_allclose(np.ptp(mesh.bounds, axis=0), (19.7, 23.1, 24.4), atol=0.1)


def test_height_map_has_north_at_the_top_and_is_solid_below(tmp_path):
    Image.fromarray(np.array([[65535, 65535], [0, 0]], np.uint16)).save(path := tmp_path / "slope.png")
    mesh = load_mesh(str(path), MeshOptions(size_m=(10, 20, 10)))
    assert mesh.cast_rays([[4, 0, 20], [-4, 9, 20]], (0, 0, -1), 99.0) == pytest.approx([11, 19])
    assert mesh.compute_clearance([[4, 0, 1], [0, 0, 7]], 5.0) == pytest.approx([0, 2**0.5])
    with pytest.raises(SkysweepError, match="size_m"):
        read_triangles(path, MeshOptions())


def test_invalid_models_are_rejected(tmp_path, monkeypatch):
    with pytest.raises(SkysweepError, match=r"mesh_options\.units"):
        read_triangles(path := write_wall(tmp_path / "mm.stl", scale=1000), MeshOptions())
    assert read_triangles(path, MeshOptions(units="mm")).vertices.max() == pytest.approx(6)
    for name in ("a.glb", "a.ply", "a.obj", "a.dae"):
        (damaged := tmp_path / name).write_bytes(write_wall(damaged).read_bytes()[:60])
        with pytest.raises(SkysweepError, match=name):
            read_triangles(damaged, MeshOptions())
    monkeypatch.setattr(files, "MAX_TRIANGLES", 11)
    with pytest.raises(SkysweepError, match="got 12"):
        read_triangles(path, MeshOptions(units="mm"))


@pytest.mark.parametrize("count", [1, 5, 77])
def test_clearance_and_contacts_agree_with_trimesh(count):
    rng = np.random.default_rng(count)
    corners = rng.uniform(-3, 3, (count, 1, 3)) + rng.uniform(-1, 1, (count, 3, 3))
    mesh = SceneMesh(Triangles(corners.reshape(-1, 3), np.arange(3 * count).reshape(-1, 3), np.zeros((count, 3))))
    paths = rng.uniform(-3, 3, (40, 1, 2, 3))
    points = np.linspace(paths[:, 0, 0], paths[:, 0, 1], 41, axis=1).reshape(-1, 3)
    nearest = [trimesh.triangles.closest_point(np.tile(triangle, (len(points), 1, 1)), points) for triangle in corners]
    expected = np.linalg.norm(np.array(nearest) - points, axis=-1).min(axis=0)
    np.testing.assert_allclose(mesh.compute_clearance(points, 2.0), np.minimum(expected, 2), atol=1e-9)
    contact, fraction = np.zeros((40, 1), bool), np.ones((40, 1))
    mesh.merge_contacts(~contact, paths, np.array([0.3]), contact, fraction)
    is_touching = expected.reshape(40, 41) < 0.299
    assert not (is_touching & (~contact | (np.linspace(0, 1, 41) < fraction - 1e-3))).any()
    contact_points = (paths[:, :, 0] + (paths[:, :, 1] - paths[:, :, 0]) * fraction[..., None])[contact]
    assert (mesh.compute_clearance(contact_points, 1.0) <= 0.3 + 1e-9).all()


def test_mesh_is_sensed_and_hit_like_the_same_primitive(tmp_path):
    cameras = {kind: Imager(kind, 32, 24, pitch_deg=-10) for kind in ("depth", "colour", "grey", "boxes")}
    sensors = Sensors(cameras, {"lidar": Rays.from_beam_count(16, 10)}, turns=True)
    target, wall = solid("box", (9, 1, 2), (1, 1, 1), "#ffd21f"), solid("box", (5.5, 1, 2), (1, 4, 4), "#c82828")
    readings, contacts = [], []
    for mesh, solids in ((str(write_wall(tmp_path / "wall.ply")), [target]), (None, [target, wall])):
        simulator = EmbeddedSimulator(load_scenario("forest").changed({"mesh": mesh}), 2, sensors)
        for world, start in enumerate([(2, 0.7, 2.1), (7, 0.8, 2)]):
            simulator.reset(
                world, Layout(np.array([start]), stack_solids(solids), np.zeros(3), headings=np.array([0.2]))
            )
        readings.append({name: simulator.read()[name].astype(float) for name in (*cameras, "lidar")})
        contacts.append([])
        for _ in range(6):
            simulator.command(np.array([[[5.0, 0, 0]], [[0, 0, 0]]]), np.ones((2, 1), bool))
            contacts[-1].append(simulator.read().contact_fraction[0, 0])
    for name, tolerance in {"depth": 1e-3, "lidar": 1e-3, "boxes": 1e-6, "colour": 2, "grey": 2}.items():
        assert np.isclose(readings[0][name], readings[1][name], atol=tolerance).mean() > 0.995, name
    assert readings[0]["boxes"].any(axis=-1).ravel().tolist() == [False, True]
    first = np.flatnonzero(np.less(contacts[1], 1))[0]
    assert contacts[0][: first + 1] == pytest.approx(contacts[1][: first + 1], abs=0.01)


def test_warehouse_episodes_have_a_free_route_but_no_straight_line():
    scenario = load_scenario("warehouse")
    mesh = scenario.load_mesh()
    for seed in range(10):
        layout = draw_layout(scenario, seed)
        route = layout.routes[0]
        assert np.linalg.norm(layout.starts - layout.goals) >= 8 and mesh.is_blocked(layout.starts, layout.goals).all()
        assert mesh.compute_clearance(np.linspace(route[:-1], route[1:], 8), 1.0).min() >= 0.2
        assert route[:, 2].min() >= 0.5 and route[:, 2].max() <= 3


def test_stored_model_is_evaluated_in_its_own_copy_of_the_mesh(tmp_path):
    load_scenario("warehouse").load_mesh().triangles.save(path := tmp_path / "hall.safetensors")
    changes = {"scenario.mesh": str(path), "scenario.mesh_options.scale": 1.25, "script": "straight"}
    Team(PpoTrial(scenario="warehouse").changed(changes)).save(tmp_path / "model")
    path.unlink()
    scores = skysweep.evaluate(tmp_path / "model", episodes=4, quiet=True)
    mesh, flights = scores.scenario.load_mesh(), scores.flights.query("outcome == 'collision'")
    assert mesh.bounds[1, 0] == pytest.approx(1.25 * 12.05) and len(flights) >= 2
    assert mesh.compute_clearance(flights[["north", "east", "altitude"]], 1.0) == pytest.approx(0.2, abs=0.005)
    scores.replay(tmp_path / "replay.html")
    assert '"mesh": {"vertices"' in (tmp_path / "replay.html").read_text()


@pytest.mark.parametrize("changes", [{"simulator": "airsim"}, {"compute.gpus": 1}, {"scenario.mesh": "hall.fbx"}])
def test_unsupported_mesh_is_rejected_by_the_config(changes):
    with pytest.raises(SkysweepError, match="mesh: "):
        PpoTrial(scenario="warehouse").changed(changes)


def test_mujoco_draws_the_mesh_at_the_same_depth():
    scenario, sensors = load_scenario("warehouse"), Sensors({"depth": Imager("depth", 48, 32)}, turns=True)
    depths = []
    for simulator_class in (EmbeddedSimulator, MujocoSimulator):
        with closing(simulator_class(scenario, 1, sensors)) as simulator:
            simulator.reset(0, draw_layout(scenario, 0))
            depths.append(simulator.read()["depth"])
    assert (np.abs(depths[0] - depths[1]) < 0.02).mean() > 0.99 and (depths[0] < 20).mean() > 0.5


def test_route_check_sees_the_mesh(tmp_path):
    scenario = load_scenario("forest").changed(
        {
            "scatter": [],
            "bounds": {"north": [0, 10], "east": [-1, 3], "altitude": [0, 4]},
            "uavs": {"starts": [[1, 1, 2]], "altitude_band": [1, 3]},
            "mission": {"kind": "goal", "goals": [[9, 1, 2]]},
        }
    )
    layout = draw_layout(scenario, 0)
    assert FreeSpaceGrid(scenario, layout.solids, 1000).find_problem(layout) is None
    blocked = scenario.changed({"mesh": str(write_wall(tmp_path / "wall.stl"))})
    assert "no route" in FreeSpaceGrid(blocked, layout.solids, 1000).find_problem(layout)
