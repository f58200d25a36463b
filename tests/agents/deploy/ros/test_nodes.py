"""Our nodes as separate processes on real ROS 2, in a network namespace that holds only loopback."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from skysweep.agents.deploy.export import export_team
from skysweep.agents.policies.team import Team
from skysweep.agents.trials import PpoTrial

pytestmark = pytest.mark.slow
ROS = Path(__file__).parents[4] / ".tools" / "ros"
SIM_TIME = ("--ros-args", "-p", "use_sim_time:=true")
LAST_PLAN = """
import json, rclpy
from nav_msgs.msg import Path
from rclpy.qos import DurabilityPolicy, QoSProfile
rclpy.init()
node, plans = rclpy.create_node("onlooker"), []
node.create_subscription(Path, "/plan", plans.append, QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL))
while not plans:
    rclpy.spin_once(node)
print(json.dumps([[one.pose.position.x, one.pose.position.y, one.pose.position.z] for one in plans[0].poses]))
"""


@pytest.fixture
def python(start, tmp_path):
    """Starts Python with ROS. Its shared memory is private too, since ROS would find others through that."""
    if not (packages := next(ROS.glob("lib/python*/site-packages"), None)):
        pytest.skip("needs ROS 2; run .ci/tools")
    setup = "ip link set lo up && mount -t tmpfs tmpfs /dev/shm && echo ready && exec sleep infinity"
    namespace_process = start("unshare", "--net", "--mount", "sh", "-c", setup)
    if not namespace_process.stdout.readline():
        pytest.skip("needs to make a network namespace")
    libraries = ":".join(map(str, [ROS / "lib", *packages.glob("ros_*.libs")]))
    environment = os.environ | {"PYTHONPATH": str(packages), "LD_LIBRARY_PATH": libraries}
    environment |= {"AMENT_PREFIX_PATH": str(ROS), "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    environment |= {"ROS_HOME": str(tmp_path)}

    def run(*arguments, cwd=tmp_path):
        inside = "nsenter", f"--target={namespace_process.pid}", "--net", "--mount", f"--wd={cwd}"
        return start(*inside, sys.executable, *arguments, env=environment, stderr=subprocess.PIPE)

    return run


@pytest.fixture
def node(python):
    return lambda *arguments: python("-m", "skysweep.cluster.cli", *arguments)


@pytest.fixture
def pilot(python, forest_bundle, onboard_packages):
    """It has only ROS and the onboard packages, and PyYAML and typing-extensions, on which ROS depends."""
    if not (yaml := onboard_packages / "yaml").exists():
        yaml.symlink_to(Path(pytest.importorskip("yaml").__file__).parent)
    command = "-S", "-m", "skysweep.cluster.cli", "fly", forest_bundle, "--ros", "--json", *SIM_TIME
    return lambda *remappings: python(*command, *remappings, cwd=onboard_packages)


def read_result(process, *needed):
    while True:
        for other in needed:
            assert other.poll() is None, other.communicate()[1]
        with contextlib.suppress(subprocess.TimeoutExpired):
            output, errors = process.communicate(timeout=1)
            assert process.returncode == 0, errors
            return json.loads(output), errors


def test_planner_reaches_goal_using_scans(node, python):
    planner = node("planner", "ros", "speed_mps=3", "--json", *SIM_TIME)
    score, _ = read_result(node("sim", "ros", "--scene=walls", "--episodes=1", "--lockstep", "--json"), planner)
    assert score["outcomes"] == [["arrived"]]
    plan, _ = read_result(python("-c", LAST_PLAN), planner)
    assert plan[-1] == pytest.approx([500.5, 220.5, 10])  # east first
    planner.terminate()
    assert read_result(planner)[0]["paths"] > 3  # the map was empty, and each wall came as a surprise


def test_forest_bundle_completes_consecutive_episodes(node, pilot, forest, tmp_path):
    (sparse := tmp_path / "sparse.json").write_text(forest.changed({"scatter.0.count": 80}).model_dump_json())
    flying = pilot()
    score, _ = read_result(node("sim", "ros", "--scenario", sparse, "--episodes=3", "--lockstep", "--json"), flying)
    assert score["outcomes"] == [["arrived"]] * 3
    flying.terminate()
    assert read_result(flying)[0]["steps"] > 150


def test_fixed_camera_is_levelled_and_attitude_commands_reach_their_group(node, forest, forest_bundle, tmp_path):
    """uav_0's bundle was trained with a level camera. uav_1's constant roll takes it out of the bounds."""
    groups = {"camera": {}, "tilting": {"action": "attitude", "sensors": {"clock": {}}}}
    changes = {"scatter.0.count": 80, "mission.uavs": 2, "groups": groups, "uavs.camera.stabilised": False}
    scenario = forest.changed(changes | {"max_steps": 120})
    team = Team(PpoTrial(scenario=scenario))
    team.policy(1).mean.bias.data[0] = 0.9
    _, attitude_bundle = export_team(team, None, tmp_path / "bundles")
    (path := tmp_path / "groups.json").write_text(scenario.model_dump_json())
    pilots = [
        node("fly", bundle, "--ros", "--json", *SIM_TIME, "-r", f"__ns:=/uav_{uav}")
        for uav, bundle in enumerate([forest_bundle, attitude_bundle])
    ]
    score, _ = read_result(node("sim", "ros", "--scenario", path, "--episodes=1", "--lockstep", "--json"), *pilots)
    assert score["outcomes"][0][0] == "arrived" and score["outcomes"][0][1] in ("collision", "bounds")


def test_commands_use_ros_axes_and_stop_on_stale_input(python, pilot):
    flying = pilot("-r", "depth/image_raw:=/stereo/depth", "-r", "cmd_vel:=/autopilot/cmd_vel")
    commands, _ = read_result(python(Path(__file__).with_name("probe.py")), flying)
    np.testing.assert_allclose(commands["east"], [3, 0, 0, 0], atol=0.5)
    np.testing.assert_allclose(commands["north"], [0, 0, 0, np.pi / 2], atol=0.5)  # anticlockwise
    assert commands["near left"][1] < -3  # to the right, which is south
    assert (
        commands["late"] == commands["silent"] == commands["frame"] == [0, 0, 0, 0] and commands["frame_id"] == "odom"
    )
    assert commands["covered"] == commands["unknown mount"] == [0, 0, 0, 0]
    flying.terminate()
    log = read_result(flying)[1]
    assert "/stereo/depth is stale" in log and "/goal_pose is in the frame 'map', but /odom is in 'odom'" in log


def test_mavlink_vehicle_reads_images_from_ros(node, python, forest_bundle):
    options = "--mavlink=udpin:127.0.0.1:14550", "--ros", "--camera-mount=fixed", "--goal=500,0,6", "--max-age=5"
    flying = node("fly", forest_bundle, *options, "--json")
    velocities, _ = read_result(python(Path(__file__).with_name("mavlink_probe.py")), flying)
    assert velocities["open"][0] > 2 and velocities["covered"] == [0, 0, 0]
    flying.terminate()
    assert "/depth/image_raw has more invalid readings" in read_result(flying)[1]


ODOMETRY_RATES = """
import json
from nav_msgs.msg import Odometry
from skysweep.agents.deploy.ros.message_conversion import make_header
from skysweep.agents.deploy.ros.node import ControlInterface, open_node
with open_node("rates", []) as link:
    control, is_usable = ControlInterface(link), []
    for step in range(32):
        link.now = lambda: 100 + step / 4
        if step >= 16 or step % 4 == 1:
            control.odometry.recent.append(Odometry(header=make_header(link.now(), "map")))
        is_usable.append(control.find_odometry_problem(0.5, 0.25) is None)
print(json.dumps(is_usable))
"""


def test_odometry_at_1_hz_is_rejected_until_its_rate_rises(python):
    is_usable, _ = read_result(python("-c", ODOMETRY_RATES))
    assert not any(is_usable[:16]) and all(is_usable[17:])
