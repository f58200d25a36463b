import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from PIL import Image

from skysweep.cluster.api.json_schemas import build_config_schema, build_scenario_schema, write_schemas
from skysweep.cluster.config import SHIPPED_CONFIGS
from skysweep.core.settings import read_mapping
from skysweep.envs.scene.scenario import SHIPPED_SCENARIOS, load_scenario

ROOT = Path(__file__).parents[2]


def test_the_committed_schemas_are_current(tmp_path):
    for path in write_schemas(tmp_path):
        committed = json.loads((ROOT / "schemas" / path.name).read_bytes())
        assert committed == json.loads(path.read_bytes()), "run `skysweep scenario schema --out schemas`"


@pytest.mark.parametrize("name", ["config", "scenario"])
def test_every_field_has_help_text(name):
    fields = []

    def collect_fields(node):
        fields.extend(node.get("properties", {}).items())
        return node

    json.loads((ROOT / "schemas" / f"{name}.schema.json").read_bytes(), object_hook=collect_fields)
    assert len(fields) > 100
    assert [key for key, field in fields if not field.get("description")] == []


@pytest.mark.parametrize(
    ("schema", "directories"),
    [
        (build_scenario_schema, [SHIPPED_SCENARIOS]),
        (build_config_schema, [SHIPPED_CONFIGS, ROOT / "docs/examples/own-code"]),
    ],
)
def test_shipped_files_match_schema(schema, directories):
    Draft7Validator.check_schema(schema())
    validator = Draft7Validator(schema())
    paths = [path for directory in directories for path in directory.glob("*.yaml")]
    assert len(paths) >= 4
    assert [path.name for path in paths if not validator.is_valid(read_mapping(path))] == []


@pytest.mark.parametrize(
    "typo", [{"max_step": 9}, {"step_s": -1}, {"drift_spread_mps": [1, 1]}, {"drift_spread_mps": [1, 1, "x"]}]
)
def test_schema_rejects_invalid_scenario(three_gaps, typo):
    assert not Draft7Validator(build_scenario_schema()).is_valid(three_gaps.model_dump(mode="json") | typo)


def test_config_schema_accepts_partial_and_rejects_invalid_config():
    is_valid = Draft7Validator(build_config_schema()).is_valid
    assert is_valid({"extends": "quick", "ppo.lr": 0.1, "scenario": {"target": {"shape": "sphere"}}})
    assert not any(
        map(is_valid, [{"ppo": {"rl": 1}}, {"ppo": {"lr": "fast"}}, {"kind": "ppo"}, {"sweep": {"seeds": 0}}])
    )


@pytest.mark.slow
def test_new_check_and_show_commands_report_blocked_route(skysweep, tmp_path):
    def run_command(*args):
        result = skysweep("scenario", *args, "--json", cwd=tmp_path)
        return result.returncode, json.loads(result.stdout or "{}")

    path = tmp_path / "mine.yaml"
    run_command("new", path.name, "--like", "open-field")
    assert load_scenario(path) == load_scenario("open-field").changed({"name": "mine"})
    assert (tmp_path / path.read_text().split("$schema=")[1].split()[0]).is_file()
    code, report = run_command("check", path.name)
    assert (code, report["route_exists"]) == (0, True)

    path.write_text(blocked_text := path.read_text() + "obstacles: [{at: [30, 0], size: [1, 200, 30]}]\n")
    assert run_command("new", path.name)[0] == 1 and path.read_text() == blocked_text
    code, report = run_command("check", path.name)
    assert (code, report["route_exists"], report["cause"][:18]) == (1, False, "uav_0 has no route")
    code, report = run_command("show", path.name)
    assert (code, report["route_exists"]) == (0, False)
    with Image.open(tmp_path / "mine.png") as image:
        assert len(image.getcolors(1 << 24)) > 100
