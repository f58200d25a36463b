"""Depth in a 3D model beside MuJoCo's: agreement and frames per CPU second. Also times loading a million triangles."""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import trimesh

from skysweep.cluster.config import parse_overrides
from skysweep.envs.config.mesh_config import MeshOptions
from skysweep.envs.geometry.primitives import stack_solids
from skysweep.envs.layouts.layout import Layout
from skysweep.envs.meshes.scene_mesh import load_mesh
from skysweep.envs.readings import Imager, Sensors
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator
from skysweep.envs.simulators.mujoco.simulator import MujocoSimulator


def compare_depth(overrides: list[str], frame_count: int, size: tuple[int, int]) -> str:
    """Render frames of `size` pixels from random poses that are between 0.3 and 5 m from the mesh."""
    scenario, rng = load_scenario("warehouse").changed(parse_overrides(overrides)), np.random.default_rng(0)
    mesh, sensors = scenario.load_mesh(), Sensors({"depth": Imager("depth", *size)}, turns=True)
    points = rng.uniform(*mesh.bounds, (100 * frame_count, 3))
    clearance = mesh.compute_clearance(points, 5.0)
    points = points[(clearance > 0.3) & (clearance < 5) & (points[:, 2] > 0.3)][:frame_count]
    headings, depths, rates = rng.uniform(-np.pi, np.pi, (len(points), 1)), [], []
    for simulator_class in (EmbeddedSimulator, MujocoSimulator):
        with closing(simulator_class(scenario, len(points), sensors)) as simulator:
            for count in (1, len(points)):  # the first pass warms up
                for world in range(count):
                    layout = Layout(points[[world]], stack_solids(), np.zeros(3), headings=headings[world])
                    simulator.reset(world, layout)
                start_s = time.process_time()
                frames = simulator.read()["depth"]
            rates.append(len(points) / (time.process_time() - start_s))
            depths.append(frames)
    return (
        f"{Path(scenario.mesh).name}: {(np.abs(depths[0] - depths[1]) < 0.02).mean():.2%} of pixels within 2 cm; "
        f"{rates[0]:,.0f} frames per CPU second against {rates[1]:,.0f} ({rates[0] / rates[1]:.1f}x)"
    )


def time_loading() -> str:
    with tempfile.TemporaryDirectory() as directory:
        trimesh.creation.torus(30, 10, 1000, 500).export(path := Path(directory, "torus.glb"))
        start_s = time.process_time()
        mesh = load_mesh(str(path), MeshOptions())
        mesh.compute_clearance(np.zeros(3), 1.0)
        mesh.cast_rays(np.zeros(3), np.ones(3), 1.0)
    return f"{len(mesh.triangles.faces):,} triangles are read and indexed in {time.process_time() - start_s:.1f} CPU s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="scenario fields, such as mesh=hall.glb")
    parser.add_argument("--frames", type=int, default=64)
    arguments = parser.parse_args()
    for size in ((32, 16), (64, 48)):  # the first has about as many rays as the warehouse scenario
        print(size, compare_depth(arguments.overrides, arguments.frames, size))
    print(time_loading())
