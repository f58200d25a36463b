import json
import time

import pytest

from skysweep.cluster.cli.commands import sim

pytestmark = pytest.mark.slow


def test_written_settings_serve_and_pass_the_check(skysweep, serve, tmp_path):
    path = tmp_path / "settings.json"
    assert skysweep("sim", "settings", "-o", path, "airsim.clock_speed=50").returncode == 0
    server = serve(path.read_text(), "--scenario", "three-gaps")
    report = json.loads(skysweep("sim", "check", "--address", server.address, "--json").stdout)
    assert report["ok"] and report["steps_per_s"] > 0
    assert {finding["verdict"] for finding in report["findings"]} == {"ok"}
    assert {"connection", "images", "detections", "flight"} < {finding["topic"] for finding in report["findings"]}

    taken = skysweep("sim", "serve", "--settings", path, "--port", server.port)
    assert taken.returncode == 1 and "Address already in use" in taken.stderr and taken.stderr.count("\n") == 1
    for _ in range(2):  # a second signal arrives during shutdown
        server.process.terminate()
        time.sleep(0.05)
    assert server.process.wait() == 0
    after_shutdown = skysweep("sim", "check", "--address", server.address)
    assert after_shutdown.returncode == 1 and "no AirSim answers" in after_shutdown.stderr


def test_depth_scenario_passes_every_check_on_blocks(skysweep, serve):
    written = skysweep("sim", "settings", "--scenario", "forest", "airsim.clock_speed=50").stdout
    (camera,) = json.loads(written)["Vehicles"]["uav_0"]["Cameras"].values()
    assert camera["CaptureSettings"][-1]["ImageType"] == 1 and camera["Gimbal"]["Stabilization"] == 0
    address = serve(written, "--level", "blocks").address
    findings = json.loads(skysweep("sim", "check", "--address", address, "--scenario", "forest", "--json").stdout)
    assert {finding["verdict"] for finding in findings["findings"]} == {"ok"}
    topics = [finding["topic"] for finding in findings["findings"]]
    assert {"images", "reset", "depth"} < set(topics) and topics.count("collisions") == 2
    assert ",0,1.02]" in findings["findings"][topics.index("episode")]["text"]


@pytest.mark.parametrize(("vehicles", "expected"), [(3, "ok"), (1, "failed")])
def test_check_reports_settings_to_change(skysweep, serve, vehicles, expected):
    fleet = {f"d{n}": {"VehicleType": "SimpleFlight", "Y": 4 * n} for n in range(vehicles)}
    server = serve({"SimMode": "Multirotor", "ClockSpeed": 50.5, "Vehicles": fleet})
    checked = skysweep("sim", "check", "--address", server.address, "--steps", 4)
    assert "LocalHostIp" in checked.stdout and "50.5 acts as 50" in checked.stdout
    assert checked.stdout.splitlines()[-1].startswith(expected) and checked.returncode == (expected == "failed")
    assert ("no gimbal" if expected == "ok" else "1 of the scenario's 3 UAVs") in checked.stdout


def test_check_goes_on_without_a_target_and_finds_the_ground(skysweep, serve, three_gaps_settings):
    options = ("--address", serve(three_gaps_settings).address, "airsim.assets.box=Crate", "airsim.origin=[0,0,-2]")
    report = json.loads(skysweep("sim", "check", *options, "--json").stdout)
    level = " ".join(finding["text"] for finding in report["findings"] if finding["topic"] == "level")
    assert "airsim.origin=[0,0,0]" in level and "no asset 'Crate'" in level
    assert not report["ok"] and report["steps_per_s"] > 0


def test_check_attributes_flight_error_to_wind(skysweep, serve, three_gaps_settings):
    server = serve(three_gaps_settings | {"Wind": {"X": 15, "Y": -8}})
    checked = skysweep("sim", "check", "--address", server.address, "--steps", 6)
    assert checked.returncode == 1 and 'remove the "Wind" of 17 m/s' in checked.stderr
    assert "lower ClockSpeed" not in checked.stdout


@pytest.mark.parametrize("delay", ["0.8:0.2", "nan", "fast", "0:99"])
def test_bad_render_delay_is_refused(skysweep, delay):
    refused = skysweep("sim", "serve", "--port", 0, "--render-delay", delay, timeout=100)
    assert refused.returncode == 2 and "--render-delay" in refused.stderr


def test_render_delay_is_sampled_per_server():
    delays = {sim.serve.make_context("serve", ["--render-delay", "0.2:0.8"]).params["render_delay"] for _ in range(9)}
    assert len(delays) == 9 and 0.2 <= min(delays) < max(delays) <= 0.8


def test_settings_never_overwrites_the_users_file(skysweep, tmp_path):
    (path := tmp_path / "settings.json").write_text(own := '{"SimMode": "Multirotor", "ApiServerPort": 5, "Mine": 1}')
    refused = skysweep("sim", "settings", "--merge", path, "-o", path)
    assert refused.returncode == 1 and "exists already" in refused.stderr and path.read_text() == own
    merged = json.loads(skysweep("sim", "settings", "--merge", path).stdout)
    assert (merged["Mine"], merged["ApiServerPort"], len(merged["Vehicles"])) == (1, 5, 3)
