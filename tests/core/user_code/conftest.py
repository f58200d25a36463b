import sys
import uuid

import pytest

from skysweep.core.user_code import snapshot


@pytest.fixture
def module(tmp_path, monkeypatch):
    """A unique module name. The working directory is `project`, and the data directory is empty."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(snapshot, "_selections", {})
    monkeypatch.setenv("SKYSWEEP_HOME", str(tmp_path / "home"))
    return f"terms_{uuid.uuid4().hex}"


@pytest.fixture
def write_files(tmp_path):
    def write_to_directory(directory_name, files):
        for name, text in files.items():
            (path := tmp_path / directory_name / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    return write_to_directory
