"""What can be shown about the CUDA kernels without a GPU, and the comparison itself where there is one."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from skysweep.core.arrays import NUMPY, Backend
from skysweep.core.errors import SkysweepError
from skysweep.core.launch import GridKernel, disable_cpu_overrides
from skysweep.envs.simulators.embedded import device_check
from skysweep.envs.simulators.embedded.device_check import (
    check_device_kernels,
    make_default_case,
    measure_mismatches,
    run_kernels,
)
from skysweep.envs.task import layout_pool

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[4]


@pytest.fixture(scope="module")
def expected():
    return run_kernels(NUMPY, make_default_case())


def test_case_exercises_both_branches_of_each_query(expected):
    assert 0.05 < expected["contacts"].mean() < 0.95
    assert 0.05 < expected["line of sight"].mean() < 0.95
    assert 0.05 < np.isfinite(expected["sensor lidar"]).mean() < 0.95
    assert np.count_nonzero(expected["sensor true_boxes"]) > 40
    assert len(np.unique(expected["hazards"])) >= 3


@pytest.mark.parametrize("name", ["sensor depth", "sensor colour", "contacts", "dynamics"])
def test_incorrect_output_is_reported_by_name(expected, monkeypatch, name):
    incorrect = expected | {name: np.roll(expected[name], 1, axis=1)}
    monkeypatch.setattr(device_check, "run_kernels", lambda backend, case: incorrect if backend.device else expected)
    with pytest.raises(SkysweepError, match=rf"on cuda differ .* values of {name} \([\d.]+%\); set compute.gpus=0"):
        check_device_kernels(Backend("cuda"))


@pytest.mark.timeout(900)
def test_every_kernel_compiles_for_cuda_without_float64_and_matches_the_cpu(expected, monkeypatch):
    from .cuda_emulator import CudaEmulator

    emulator = CudaEmulator()
    monkeypatch.setattr(GridKernel, "__call__", lambda kernel, *arguments: emulator.launch(kernel.body, *arguments))
    with disable_cpu_overrides():
        mismatches = measure_mismatches(run_kernels(Backend("cpu"), make_default_case()), expected)
    assert {name: fraction for name, fraction in mismatches.items() if fraction > 1e-3} == {}
    source, target = torch.arange(10.0).view(2, 5), torch.zeros(2, 5)
    layout_pool._copy_rows((2, 3), target, source, torch.tensor([1, -1]), 3)
    assert target.tolist() == [[5, 6, 7, 8, 9], [0] * 5]

    sources = [path.read_text() for layer in ("core", "envs", "agents") for path in (ROOT / layer).rglob("*.py")]
    declared = [name for text in sources for name in re.findall(r"^@GridKernel\ndef (\w+)", text, re.MULTILINE)]
    assert sorted(emulator.ptx) == sorted(declared), "this test must launch every kernel"
    assert [name for name, ptx in emulator.ptx.items() if ".f64" in ptx] == []


def test_kernels_on_a_gpu_match_the_cpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    assert "match" in check_device_kernels(Backend("cuda"))
