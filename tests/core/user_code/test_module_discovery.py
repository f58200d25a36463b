import pytest

from skysweep.core.errors import SkysweepError
from skysweep.core.user_code.module_discovery import collect_user_files, iter_named_modules
from skysweep.envs.config.mesh_config import GENERATED_WAREHOUSE


@pytest.mark.parametrize("directory_name", ["site-packages", "dist-packages"])
def test_library_under_another_prefix_is_excluded(tmp_path, monkeypatch, directory_name):
    (installed := tmp_path / "opt/lib" / directory_name).mkdir(parents=True)
    (installed / "layered_library.py").touch()
    (tmp_path / "my_helper.py").touch()
    (tmp_path / "my_mission.py").write_text("import json, layered_library, my_helper, numpy")
    monkeypatch.syspath_prepend(installed)
    monkeypatch.syspath_prepend(tmp_path)
    assert sorted(collect_user_files({"my_mission"}, print)) == ["my_helper.py", "my_mission.py"]


def test_only_code_and_declared_data_files_are_collected(module, write_files, tmp_path):
    source = 'SKYSWEEP_DATA_FILES = ["tables/*.csv"]\nTOKEN_FILE = "credentials.json"'
    files = {"__init__.py": source, "sub/more.py": "", "tables/a.csv": "1", "credentials.json": "{}", "key.pem": ""}
    write_files(f"project/{module}", files)
    write_files("elsewhere", {"secret.txt": ""})
    (tmp_path / "project" / module / "link").symlink_to(tmp_path / "elsewhere")
    warnings = []
    names = [name.removeprefix(f"{module}/") for name in collect_user_files({module}, warnings.append)]
    assert sorted(names) == ["__init__.py", "sub/more.py", "tables/a.csv"]
    assert len(warnings) == 1 and "credentials.json is not stored" in warnings[0]


@pytest.mark.parametrize("declaration", ['["absent.csv"]', '["../x"]', '["/etc/*"]', "[name]", '[""]'])
def test_invalid_data_file_declaration_is_rejected(module, write_files, declaration):
    write_files("project", {f"{module}.py": f"SKYSWEEP_DATA_FILES = {declaration}", "../x": ""})
    with pytest.raises(SkysweepError, match="SKYSWEEP_DATA_FILES: expected a string literal"):
        collect_user_files({module})


def test_group_policy_prefixes_are_not_modules():
    groups = [{"policy": policy} for policy in ("run:first", "script:straight", "script:mine:Chase")]
    assert list(iter_named_modules({"groups": groups, "kind": "run:Mission"})) == ["mine", "run"]


def test_generated_mesh_is_not_a_module():
    assert (
        list(iter_named_modules({"scenario": {"mesh": GENERATED_WAREHOUSE}, "scenario.mesh": GENERATED_WAREHOUSE}))
        == []
    )
