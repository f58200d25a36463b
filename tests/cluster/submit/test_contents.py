"""What is packed for a job."""

import io
import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.cluster.config import load_config
from skysweep.cluster.submit.archive import MAX_BYTES, Archive
from skysweep.cluster.submit.job import build_entrypoint
from skysweep.cluster.submit.packaging import pack_job
from skysweep.core.errors import SkysweepError
from skysweep.core.user_code.trust import consent_to_code, record_user_files


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Writes files in a project directory, which is the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    def write_files(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    return write_files


def test_archive_has_only_named_modules_and_their_imports(write_files):
    write_files(
        {
            "job_nets/__init__.py": "SKYSWEEP_DATA_FILES = ['table.csv']",
            "job_nets/credentials.json": "{}",
            "job_nets/trunk.py": "import numpy\nfrom . import layers\ndef build():\n    from job_tools.maths import f",
            "job_nets/layers.py": "\ufeffimport job_constants, not_installed\r\nDATA = 'dataset.bin'",
            "job_nets/table.csv": "1,2",
            "job_nets/.env": "SECRET=1",
            "job_nets/__pycache__/trunk.pyc": "",
            "job_nets/dataset.bin": "0",
            "job_tools/maths.py": "import job_nets",
            "job_constants.py": "",
            "job_sensor.py": "",
            "job_unused.py": "",
            "mine.yaml": "network.custom: job_nets.trunk:build\nsweep.space: {detector: [truth, 'job_sensor:Eye']}",
        }
    )
    os.symlink(".", "job_tools/loop")
    notes = []
    assert pack_job(load_config("mine.yaml"), notify=notes.append).list_files() == [
        "job_constants.py",
        "job_nets/__init__.py",
        "job_nets/layers.py",
        "job_nets/table.csv",
        "job_nets/trunk.py",
        "job_sensor.py",
        "job_tools/maths.py",
    ]
    assert len(notes) == 1 and "dataset.bin" in notes[0]


def test_archive_does_not_depend_on_local_paths(write_files):
    def pack_project(directory, weights):
        write_files({f"{directory}/yolo.pt": weights, f"{directory}/mine.yaml": "detector_weights: yolo.pt"})
        return pack_job(load_config(f"{directory}/mine.yaml"))

    first = pack_project("here", "a")
    name = json.loads(first.config)["detector_weights"]
    assert zipfile.ZipFile(io.BytesIO(first.to_zip())).read(name) == b"a"
    assert pack_project("there", "a") == first


def test_job_may_run_a_models_code_only_if_the_submitter_may(write_files):
    def get_entrypoint():
        return build_entrypoint("a", pack_job(load_config("quick", ["start_from=model"])))

    write_files({"model/code/job_terms.py": "SOURCE = 'another user'"})
    assert get_entrypoint() == "skysweep sweep sweep.json --name a"
    with consent_to_code():
        assert get_entrypoint() == "env SKYSWEEP_TRUST_CODE=1 skysweep sweep sweep.json --name a"
    record_user_files({"job_terms.py": Path("model/code/job_terms.py")})
    assert get_entrypoint().startswith("env SKYSWEEP_TRUST_CODE=1 ")


def test_run_on_tracking_server_is_not_packed(write_files, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    archive = pack_job(load_config("quick", ["start_from=earlier"]))
    assert json.loads(archive.config)["start_from"] == "earlier" and not archive.list_files()


def test_invalid_includes_are_rejected(write_files):
    write_files({"sweep.json": "{}", "huge.bin": ""})
    os.truncate("huge.bin", MAX_BYTES + 1)
    for path, message in [("huge.bin", "limit.*huge.bin"), ("..", "outside"), ("sweep.json", "reserved")]:
        with pytest.raises(SkysweepError, match=message):
            pack_job(load_config("quick"), [Path(path)])


@given(st.text(), st.binary(min_size=1, max_size=2000), st.integers(20, 500))
def test_chunks_reassemble_to_the_same_archive(text, files, size):
    archive = Archive(json.dumps(text), files)
    with tempfile.TemporaryDirectory() as directory:
        for name, data in archive.to_chunks(size).items():
            assert len(data) <= size
            Path(directory, name).write_bytes(data)
        assert Archive.from_chunks(Path(directory)) == archive
