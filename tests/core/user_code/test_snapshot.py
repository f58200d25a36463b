import os
import pickle
import subprocess
import sys
from importlib import import_module

import pytest
from pydantic import BaseModel

from skysweep.core.errors import SkysweepError
from skysweep.core.user_code.module_discovery import collect_user_files
from skysweep.core.user_code.snapshot import (
    attach_code,
    override_code,
    prefer_local_code,
    restore_local_code,
    use_stored_code,
)
from skysweep.core.user_code.trust import consent_to_code, record_user_files


@pytest.fixture
def consent():
    with consent_to_code():
        yield


def test_equal_local_files_stay_in_use_without_consent(module, write_files, tmp_path, capsys):
    write_files("model/code", {f"{module}/bonus.py": "VALUE = 1"})
    write_files("project", {f"{module}/bonus.py": "VALUE = 1  # a comment"})
    use_stored_code(tmp_path / "model")
    assert import_module(f"{module}.bonus").__file__.startswith(str(tmp_path / "project"))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("has_local_file", [True, False])
def test_stored_copy_replaces_edited_or_missing_file(module, write_files, tmp_path, has_local_file, consent, capsys):
    write_files("model/code", {f"{module}/bonus.py": "VALUE = 1"})
    write_files("project", {f"{module}/bonus.py": "VALUE = 2"} if has_local_file else {})
    for _ in range(2):
        use_stored_code(tmp_path / "model")
    assert import_module(f"{module}.bonus").VALUE == 1
    [notice] = capsys.readouterr().err.splitlines()
    assert module in notice and ("differs from your local file" in notice) == has_local_file
    assert [path.name for path in (tmp_path / "model").rglob("*") if path.is_file()] == ["bonus.py"]


@pytest.mark.parametrize("extra_file", ["other.py", "bonus.cpython-314-x86_64-linux-gnu.so", "other.pyc"])
def test_foreign_code_needs_consent(module, write_files, tmp_path, extra_file):
    write_files("model/code", {f"{module}/bonus.py": "VALUE = 1", f"{module}/{extra_file}": ""})
    write_files("project", {f"{module}/bonus.py": "VALUE = 1"})
    with pytest.raises(SkysweepError, match=f"{extra_file}.*--trust-code"):
        use_stored_code(tmp_path / "model")


def test_consent_ends_with_its_block(module, write_files, tmp_path):
    write_files("first/code", {f"{module}.py": "VALUE = 1"})
    write_files("second/code", {f"{module}.py": "VALUE = 2"})
    with consent_to_code():
        use_stored_code(tmp_path / "first")
    use_stored_code(tmp_path / "first")
    with pytest.raises(SkysweepError, match="--trust-code"):
        use_stored_code(tmp_path / "second")


@pytest.mark.parametrize("origin", ["recorded", "home/sweeps/old/code", "home/artifacts/0a/artifacts/model/code"])
def test_code_of_own_runs_needs_no_consent(module, write_files, tmp_path, origin):
    for directory_name in ("model/code", "project" if origin == "recorded" else origin):
        write_files(directory_name, {f"{module}.py": "VALUE = 1"})
    record_user_files(collect_user_files({module}))
    write_files("project", {f"{module}.py": "VALUE = 2"})
    use_stored_code(tmp_path / "model")
    assert import_module(module).VALUE == 1


def test_one_process_switches_between_versions(module, write_files, tmp_path, consent):
    for value, directory_name in enumerate(["project", "first/code", "second/code"]):
        write_files(directory_name, {f"{module}.py": f"from {module}_base import VALUE"})
        write_files(directory_name, {f"{module}_base.py": f"VALUE = {value}"})
    use_stored_code(tmp_path / "project")
    use_stored_code(tmp_path / "first")
    first = import_module(module)
    with override_code(tmp_path / "second", [module]):
        assert import_module(module).VALUE == 2
    assert import_module(module) is first and first.VALUE == 1
    with prefer_local_code([module]):
        use_stored_code(tmp_path / "second")
        assert import_module(module).VALUE == 0
    use_stored_code(tmp_path / "second")
    assert import_module(module).VALUE == 2
    restore_local_code()
    assert import_module(module).VALUE == 0


def test_data_file_beside_a_single_module_is_restored(module, write_files, tmp_path, consent):
    source = "import pathlib\nVALUE = pathlib.Path(__file__).with_name('table.csv').read_text()"
    write_files("model/code", {f"{module}.py": source, "table.csv": "7"})
    use_stored_code(tmp_path / "model")
    assert import_module(module).VALUE == "7"


def test_attached_code_is_the_snapshot_even_after_an_edit(module, write_files, tmp_path):
    class Config(BaseModel):
        kind: str = f"{module}:Term"

    for directory_name in ("project", "model/code"):
        write_files(directory_name, {f"{module}.py": "class Term: value = 1"})
    use_stored_code(tmp_path / "model")
    term = import_module(module).Term()
    write_files("project", {f"{module}.py": "class Term: value = 2"})
    command = [sys.executable, "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer).value)"]
    for directory in (tmp_path, os.getcwd()):
        payload = pickle.dumps(attach_code(term, Config()))
        assert subprocess.check_output(command, input=payload, cwd=directory) == b"1\n"
