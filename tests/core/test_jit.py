import os
import subprocess
import sys

import pytest

CALLER = """
from callee import answer
from skysweep.core.jit import kernel

@kernel
def run_caller():
    return answer()

print(run_caller(), sum(run_caller.stats.cache_hits.values()))
"""


def run_caller(directory, answer, kind="kernel", **env):
    callee = f"from skysweep.core.jit import {kind}\n@{kind}\ndef answer():\n    return {answer}\n"
    (directory / "callee.py").write_text(callee)
    if not (directory / "caller.py").exists():
        (directory / "caller.py").write_text(CALLER)
    command = [sys.executable, "-B", directory / "caller.py"]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize("kind", ["kernel", "inlined"])
@pytest.mark.slow
def test_the_cache_is_used_until_a_called_file_changes(tmp_path, kind):
    assert [run_caller(tmp_path, answer, kind) for answer in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (blocked := tmp_path / "__pycache__").touch()
    assert run_caller(tmp_path, 7, XDG_CACHE_HOME=str(blocked), NUMBA_CACHE_DIR="") == ["7", "0"]
