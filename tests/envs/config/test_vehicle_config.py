import pytest

from skysweep.core.errors import SkysweepError
from skysweep.envs.config.vehicle_config import load_vehicle
from skysweep.envs.scene.scenario import SHIPPED_SCENARIOS, Scenario, load_scenario

FOREST = load_scenario("forest")


def test_file_beside_a_scenario_extends_a_preset_and_is_stored_as_data(tmp_path):
    (tmp_path / "quad.yaml").write_text("base: racer\nmass_kg: 1.1\ncontroller: {max_tilt_deg: 25}\n")
    (tmp_path / "mine.yaml").write_text((SHIPPED_SCENARIOS / "forest.yaml").read_text() + "vehicle: quad.yaml\n")
    stored = load_scenario(tmp_path / "mine.yaml").model_dump(mode="json")
    (tmp_path / "quad.yaml").unlink()
    expected = load_vehicle("racer").changed({"name": "quad", "mass_kg": 1.1, "controller.max_tilt_deg": 25})
    assert Scenario.model_validate(stored).vehicle == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vehicle": "rover"}, "rover: no such vehicle; give a path or one of .*racer"),
        ({"vehicle": {"base": "rover"}}, "base: expected one of .*, got 'rover'"),
        ({"vehicle.mass_kg": 43}, "cannot hover: mass_kg=43"),
        ({"vehicle.rotors.2.clockwise": False, "vehicle.rotors.3.clockwise": False}, "rotors: cannot control"),
        ({"vehicle.action_delay_s": 20}, "action_delay_s: .*0.25"),
        ({"vehicle": "racer", "wind.speed_mps": 5}, "wind: has no effect on the vehicle 'racer'"),
        ({"wind.gust_duration_s": 9}, "at most gust_interval_s=5, got 9"),
    ],
)
def test_invalid_vehicle_or_wind_is_rejected(changes, message):
    with pytest.raises(SkysweepError, match=message):
        FOREST.changed(changes)


def test_wind_needs_drag_on_the_vehicle_of_some_group():
    windy = {"wind.speed_mps": 5}
    assert not FOREST.changed(windy | {"vehicle": "racer", "groups": {"only": {"vehicle": "airsim"}}}).wind.is_calm
    with pytest.raises(SkysweepError, match="wind: has no effect on the vehicle 'racer'"):
        FOREST.changed(windy | {"groups": {"only": {"vehicle": "racer"}}})


def test_start_is_checked_with_the_radius_of_its_groups_vehicle(three_gaps):
    groups = {"small": {"count": 2}, "large": {"vehicle": {"base": "airsim", "radius_m": 10}}}
    with pytest.raises(SkysweepError, match=r"uavs\.starts\.2: can lie on or under the ground"):
        three_gaps.changed({"groups": groups})
