"""Parsing of settings files in the encodings and spellings that users produce."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.core.errors import SkysweepError
from skysweep.core.settings import import_named, parse_yaml, validate
from skysweep.envs.scene.scenario import Scenario, load_scenario

CLEAN = """\
name: café
bounds: {north: [-10, 50], east: [-20, 20], altitude: [0, 20]}
uavs:
  starts:
    - [0, 0, 5]
target:
  centre: [40, 0, 5]
  shape: sphere
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        (tmp_path / "mine.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_scenario(tmp_path / "mine.yaml")

    return write_and_load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("sphere", "Sphere"),
        CLEAN.replace("40", "4e1"),
        CLEAN + "obstacles:\n#  - {at: [20, 0], size: [2, 2, 9]}\n",
        json.dumps({"$schema": "scenario.schema.json"} | parse_yaml(CLEAN, ""), indent="\t"),
    ],
)
def test_equivalent_files_load_the_same_scenario(load, content):
    scenario = load(content)
    assert scenario == load(CLEAN)
    assert (scenario.name, scenario.target.shape, scenario.target.centre) == ("café", "sphere", (40, 0, 5))


def test_json_surrogate_pairs_round_trip():
    content = {"🚁": ["é 𠮷", "\ufeffx"]}
    assert parse_yaml(json.dumps(content), "job.json") == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (f"```yaml\n{CLEAN}```\n", "line 1: .*remove the Markdown fence"),
        (CLEAN.replace("  ", "\t"), "line 4: .*spaces, not tabs"),
        (CLEAN.encode("cp1252"), "save the file as UTF-8"),
        (CLEAN + "name: again\n", 'line 9: found duplicate key "name"'),
        (CLEAN + "step_s:\n", "step_s: is empty"),
        (CLEAN + "step_s: 0,5\n", "step_s: input should be a valid number.*'0,5'"),
        (CLEAN + "max_steps: true\n", "max_steps: expected a non-boolean value, got True"),
        (CLEAN.replace("[0, 0, 5]", "0"), "uavs.starts.0: input should be a valid list, not 0"),
        (CLEAN.replace("café", "2027-02-30"), "put it in quotes"),
        (CLEAN + "obstacles: &all [*all]\n", "aliases expand without end"),
    ],
)
def test_invalid_file_raises_one_line_error(load, content, cause):
    with pytest.raises(SkysweepError, match=f"^[^\n]*mine.yaml: [^\n]*{cause}[^\n]*$"):
        load(content)


@given(st.integers(0, len(CLEAN)), st.integers(0, 8), st.text("[]{}:,-#&*!|>'\" \t\n0.e", max_size=4))
def test_random_edit_loads_or_raises_skysweep_error(index, deleted_count, inserted_text):
    try:
        scenario = validate(
            Scenario, parse_yaml(CLEAN[:index] + inserted_text + CLEAN[index + deleted_count :], "mine"), "mine"
        )
    except SkysweepError as error:
        assert str(error).startswith("mine: ")
    else:
        assert Scenario.model_validate(scenario.model_dump(mode="json")) == scenario


def test_syntax_error_in_user_code_reports_line_number(tmp_path, monkeypatch):
    (tmp_path / "misspelt_term.py").write_text("\ndef term(move)\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SkysweepError, match=r"misspelt_term\.py, line 2"):
        import_named("misspelt_term:term")


def test_merge_keys_work_but_cannot_expand_exponentially(load):
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", "")["b"] == {"x": 1, "y": 3}
    lines = [f"a{index + 1}: &a{index + 1} {{<<: [*a{index}, *a{index}]}}" for index in range(30)]
    with pytest.raises(SkysweepError, match="aliases expand"):
        load("\n".join(["a0: &a0 {x: 1, y: 2}", *lines]))


def test_50000_obstacles_are_rejected_before_parsing(load):
    with pytest.raises(SkysweepError, match="expected at most 400,000 keys and values"):
        load(CLEAN + "obstacles:\n" + "- {at: [20, 0], size: [2, 2, 9]}\n" * 50_000)
