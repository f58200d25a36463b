import json
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.core.errors import SkysweepError
from skysweep.envs.simulator import Sensors
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.instances.process import build_command_line
from skysweep.envs.simulators.airsim.protocol.settings_file import parse_settings, read_settings_text
from skysweep.envs.simulators.airsim.server.serve import parse_server_settings
from skysweep.envs.simulators.airsim.settings_generator import GREY_CAMERA, SensorRequirements, write_settings
from skysweep.envs.simulators.airsim.simulator import attach

PLAIN = '{"SimMode": "Multirotor", "ClockSpeed": 3}'


@pytest.mark.parametrize(
    ("name", "vehicles"),
    [
        ("airsim_docker", ["SimpleFlight"]),
        ("rl_nodisplay", ["SimpleFlight"]),
        ("airsim_two_drones_sensors", ["Drone_1", "Drone_2"]),
    ],
)
def test_real_files_load_and_merge(shared, three_gaps, name, vehicles):
    path = shared / "airsim" / "settings" / f"{name}.json"
    assert list(parse_server_settings(read_settings_text(path), name).vehicles) == vehicles
    config = AirSimConfig(settings=str(path))
    own = config.settings
    merged = write_settings(SensorRequirements.of(three_gaps), config, 5000)
    assert own == json.loads(path.read_text())
    assert all(merged[key] == value for key, value in own.items() if key != "Vehicles")
    for vehicle in vehicles:
        assert merged["Vehicles"][vehicle].get("Sensors") == own["Vehicles"][vehicle].get("Sensors")
    loaded = parse_server_settings(json.dumps(merged), name)
    assert len({tuple(vehicle.position) for vehicle in loaded.vehicles.values()}) == 3
    assert (loaded.LocalHostIp, loaded.ApiServerPort) == ("127.0.0.1", 5000)


def test_car_settings_are_rejected(shared):
    with pytest.raises(SkysweepError, match='SimMode: expected "Multirotor", got "Car"'):
        parse_server_settings(read_settings_text(shared / "airsim" / "settings" / "cosys_example.json"), "cosys")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN,
        "\r\n" + PLAIN.replace(", ", ",\r\n\t"),
        PLAIN + " // the end }",
        PLAIN.replace("{", '{"ClockSpeed": 9, "Unheard": [1], "clockspeed": "x", '),
    ],
)
def test_accepts_what_airsim_accepts(tmp_path, text):
    (path := tmp_path / "settings.json").write_bytes(text.encode())
    assert parse_server_settings(read_settings_text(path), "f") == parse_server_settings(PLAIN, "f")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n// speed\n"SimMode": "Multirotor"}', "line 2: AirSim allows no comments"),
        (b'{"SimMode": "Multirotor",}', "trailing comma"),
        (PLAIN.replace("3", '"3"').encode(), "ClockSpeed: input should be a valid number"),
        (PLAIN.replace("3", "NaN").encode(), "ClockSpeed: input should be a finite number"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (b" ", "is empty"),
        (b"[]", "one JSON object"),
        (b"{}", "SimMode: is missing"),
        (b'{"SimMode": "Multirotor", "EnableRpc": false}', "EnableRpc"),
        (b'{"SimMode": "Multirotor", "Vehicles": {"p": {"VehicleType": "PX4Multirotor"}}}', "Vehicles.p.VehicleType"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, content, message):
    (path := tmp_path / "settings.json").write_bytes(content)
    with pytest.raises(SkysweepError, match=message):
        parse_server_settings(read_settings_text(path), str(path))


def test_a_cameras_capture_entry_replaces_the_default_one():
    text = """{"CameraDefaults": {"CaptureSettings": [{"Width": 84, "Height": 84}]},
    "Vehicles": {"v": {"Cameras": {"own": {"CaptureSettings": [{"FOV_Degrees": 60}]}}}}}"""
    settings = parse_settings(text, "f")
    assert (settings.get_capture("v", "own").Width, settings.get_capture("v", "front_center").Width) == (256, 84)


@given(
    st.integers(1, 16),
    st.dictionaries(st.sampled_from(["uav_0", "uav_3", "Z"]), st.booleans()).filter(lambda d: not d or any(d.values())),
)
def test_generated_settings_have_enough_vehicles_and_all_coordinates(three_gaps, uavs, created):
    own = {
        "LocalHostIp": "",
        "Vehicles": {k: {"VehicleType": "SimpleFlight", "AutoCreate": v} for k, v in created.items()},
    }
    data = write_settings(replace(SensorRequirements.of(three_gaps), uavs=uavs), AirSimConfig(settings=own), 1)
    settings = parse_server_settings(json.dumps(data), "f")
    assert len(settings.vehicles) == max(uavs, sum(created.values()))
    assert settings.LocalHostIp == "127.0.0.1"
    for name in settings.vehicles:
        vehicle = data["Vehicles"][name]
        assert set("XYZ") <= vehicle.keys() & vehicle["Cameras"][GREY_CAMERA].keys()
        assert (
            settings.get_capture(name, GREY_CAMERA).Width == 84
            and settings.get_gimbal(name, GREY_CAMERA).Stabilization == 1
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"addresses": "http://host:1"}, "expected an address"),
        ({"addresses": 41451}, "addresses"),
        ({"addresses": ["a", "a:41451"]}, "expected distinct"),
        ({"addresses": "a", "command": "b"}, "not both"),
        ({"addresses": "a:1,a:2", "instances": 3}, "expected at most 2"),
        ({"command": "'open"}, "closing quotation"),
        ({"clock_speed": 1.5}, "clock_speed"),
    ],
)
def test_invalid_config_is_rejected(changes, message):
    with pytest.raises(SkysweepError, match=message):
        AirSimConfig().changed(changes)


def test_command_line_adds_settings_and_off_screen_flags(tmp_path):
    (build := tmp_path / "My Level.sh").touch(0o755)
    assert build_command_line(f"'{build}' -ResX=64")[:4] == [
        str(build),
        "-ResX=64",
        "-settings={settings}",
        "-RenderOffScreen",
    ]
    assert build_command_line(str(build))[:2] == [str(build), "-settings={settings}"]
    with pytest.raises(SkysweepError, match="nowhere is not a program"):
        build_command_line("/nowhere")


@pytest.mark.parametrize(
    "changes", [{"vehicle": "airsim-fit"}, {"vehicle.physics_step_s": 0.005}, {"wind.speed_mps": 3}]
)
def test_airsims_own_vehicle_and_a_steady_wind_are_supported(three_gaps, changes):
    with pytest.raises(SkysweepError, match="nowhere is not a program"):
        attach(AirSimConfig(command="/nowhere"))(three_gaps.changed(changes), 1, Sensors())


def test_client_imports_no_heavy_library():
    script = "import sys, skysweep.envs.simulators.airsim.simulator; "
    script += "print({'numba', 'torch', 'ray', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vehicle": "crazyflie"}, "scenario.vehicle: expected the unmodified preset 'airsim', got 'crazyflie'"),
        ({"vehicle.mass_kg": 1.2}, "scenario.vehicle: expected the unmodified preset"),
        ({"groups": {"a": {"count": 2}, "b": {"vehicle": "racer"}}}, "scenario.groups.b.vehicle: expected"),
        ({"wind.gust_mps": 3}, "scenario.wind.gust_mps: expected 0"),
        ({"wind.turbulence_mps": 1}, "scenario.wind.turbulence_mps: expected 0"),
    ],
)
def test_unsupported_scenario_is_rejected_by_name_before_launch(three_gaps, changes, message):
    with pytest.raises(SkysweepError, match=message):
        attach(AirSimConfig(command="/nowhere"))(three_gaps.changed(changes), 1, Sensors())
