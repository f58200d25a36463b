import json
import socket

import pytest
import torch

from skysweep.cluster import diagnostics


def parse_checks(result):
    return {check["check"]: check for check in json.loads(result.stdout)["checks"]}


@pytest.mark.slow
def test_working_install_passes_every_check_and_leaves_storage_empty(skysweep, tmp_path):
    result = skysweep("doctor", "--json", env={"SKYSWEEP_STORAGE": str(tmp_path)})
    assert result.returncode == 0, result.stdout
    assert parse_checks(result).keys() - {"kernels"} == {"install", "simulator", "detector", "storage", "mlflow", "ray"}
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_failed_checks_are_reported_and_other_checks_still_run(skysweep, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "msgpack_python-0.5.6.dist-info").mkdir()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed.getsockname())
        env = {
            "PYTHONPATH": str(tmp_path),
            "SKYSWEEP_STORAGE": str(tmp_path / "file/sweeps"),
            "MLFLOW_TRACKING_URI": f"http://me:hunter2@{address}",
            "RAY_ADDRESS": f"http://{address}",
        }
        result = skysweep("doctor", "--airsim", address, "--json", env=env)
    failed = {name: check["detail"] for name, check in parse_checks(result).items() if not check["ok"]}
    assert result.returncode == 1 and "hunter2" not in result.stdout
    assert list(failed) == ["install", "storage", "mlflow", "ray", f"airsim {address}"]
    assert "msgpack-python" in failed["install"] and address in failed["mlflow"] and "8265" in failed["ray"]


def test_install_check_fails_when_visible_gpu_cannot_run_kernels(monkeypatch):
    diagnostics._run_backward_pass("cpu")
    monkeypatch.setattr(
        diagnostics, "_run_backward_pass", lambda _, train=diagnostics._run_backward_pass: train("cuda:99")
    )
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    check = diagnostics.run_check("install", diagnostics.list_checks(None, ())["install"])
    assert not check.ok and check.detail.startswith("GPU 0: ") and "for this driver" in check.detail


def test_install_check_fails_when_gpu_driver_is_not_found(monkeypatch, tmp_path):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(diagnostics, "_DEVICES", tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "LD_LIBRARY_PATH" in diagnostics.run_check("install", diagnostics.list_checks(None, ())["install"]).detail
