"""The checks of `skysweep doctor`. Each runs a small real workload and returns a one-line result."""

import functools
import importlib.util
import os
import platform
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

from ..core.errors import SkysweepError
from ..envs.scene.scenario import load_scenario
from .ray.session import check_msgpack
from .storage import sweep_storage
from .submit.backends import Address
from .tracking.credentials import redact_credentials
from .tracking.runs import check_tracking

_DEVICES = Path("/dev")


@dataclass(frozen=True)
class DiagnosticResult:
    check: str
    ok: bool
    detail: str


def run_check(name: str, check: Callable[[], str]) -> DiagnosticResult:
    try:
        return DiagnosticResult(name, True, redact_credentials(check()))
    except Exception as error:  # a broken install can raise anything, and the other checks should still run
        cause = str(error) if isinstance(error, SkysweepError) else f"{type(error).__name__}: {error}"
        return DiagnosticResult(name, False, redact_credentials(" ".join(cause.split())))


def list_checks(address: Address | None, airsim: tuple[str, ...]) -> dict[str, Callable[[], str]]:
    """Return the checks by name. With an `address`, that cluster is checked instead of the Ray that `sweep` uses."""
    checks = {
        "install": _check_install,
        "simulator": _check_simulator,
        "detector": _check_detector,
        "storage": _check_storage,
        "mlflow": check_tracking,
    }
    if importlib.util.find_spec("numba_cuda_mlir"):  # the `gpu` extra
        checks["kernels"] = _check_gpu_kernels
    if address := address or Address.from_environment():
        checks["ray" if address.ray else "kubernetes"] = lambda: address.connect().check()
    else:
        checks["ray"] = _check_ray
    return checks | {f"airsim {server}": functools.partial(_check_airsim, server) for server in airsim}


def _check_install() -> str:
    check_msgpack()
    if importlib.util.find_spec("torchvision"):  # the `detector` extra
        import torchvision  # noqa: F401  # fails beside a torch of another build

    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("skysweep", "ray", "torch", "mlflow"))
    return f"{versions}, Python {platform.python_version()}, {_check_gpus()}"


def _check_gpus() -> str:
    """Run a kernel on each GPU, because `device_count` uses only NVML, which succeeds even if CUDA is broken."""
    import torch

    if count := torch.cuda.device_count():
        return ", ".join(map(_check_gpu, range(count)))
    if torch.version.cuda and "CUDA_VISIBLE_DEVICES" not in os.environ and any(_DEVICES.glob("nvidia[0-9]*")):
        raise SkysweepError(
            "there is an NVIDIA device, but torch finds no driver; add its directory to LD_LIBRARY_PATH"
        )
    return "no GPU"


def _check_gpu(index: int) -> str:
    import torch

    try:
        _run_backward_pass(f"cuda:{index}")
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises AssertionError
        cause = str(error).strip().partition("\n")[0]
        hint = f"install a torch build for this driver and GPU; the installed one is for CUDA {torch.version.cuda}"
        raise SkysweepError(f"GPU {index}: {cause}; {hint}") from None
    return f"GPU {index} ({torch.cuda.get_device_name(index)}) works"


def _run_backward_pass(device: str) -> None:
    """Run a forward and a backward pass that use torch's own kernels, cuDNN and cuBLAS."""
    import torch

    weight = torch.ones(1, 1, 2, 2, device=device, requires_grad=True)
    image = torch.conv2d(torch.ones(1, 1, 3, 3, device=device), weight)[0, 0]
    (image @ image).sum().backward()
    if weight.grad is None or weight.grad.sum().item() != 256:
        raise RuntimeError("a convolution returned an incorrect gradient")


def _check_simulator() -> str:
    from ..envs.layouts.layout import draw_layout
    from ..envs.simulator import Imager, Sensors
    from ..envs.simulators.embedded.simulator import EmbeddedSimulator

    scenario = load_scenario("three-gaps")
    sensors = Sensors({"grey": Imager("grey", 84, 84)})
    simulator, uav_count = EmbeddedSimulator(scenario, 1, sensors), len(scenario.uav_names)
    simulator.reset(0, draw_layout(scenario, 0))
    start = simulator.read().position.copy()
    simulator.command(np.tile([3.0, 0, 0], (1, uav_count, 1)), np.ones((1, uav_count), bool))
    reading = simulator.read()
    if not (reading.position > start)[..., 0].all() or not np.ptp(reading["grey"]):
        raise SkysweepError("the embedded simulator produced no motion or a blank frame; reinstall numba")
    return f"simulated and rendered {uav_count} UAVs"


def _check_gpu_kernels() -> str:
    import torch

    from ..core.arrays import Backend
    from ..envs.simulators.embedded.device_check import check_device_kernels

    return check_device_kernels(Backend("cuda")) if torch.cuda.device_count() else "no GPU"


def _check_detector() -> str:
    from ..agents.detector.choice import check_target_visible

    check_target_visible(load_scenario("three-gaps"), None)
    return "the shipped YOLO finds the target"


def _check_storage() -> str:
    storage, name = sweep_storage(), f".doctor-{uuid.uuid4().hex}"
    storage.write(name, b"ok")
    content = storage.read(name)
    storage.delete(name)
    if content != b"ok":
        raise SkysweepError(
            f"{storage.uri}: a test file was read back with other content; set SKYSWEEP_STORAGE elsewhere"
        )
    return storage.uri


def _check_ray() -> str:
    from .ray.session import get_cluster_address, ray_session

    with ray_session(cpus=1):
        import ray

        ray.get(ray.remote(num_cpus=0)(lambda: os.getpid()).remote(), timeout=120)
        if not get_cluster_address():
            return "a private cluster started and ran a task"
        nodes = sum(node["Alive"] for node in ray.nodes())
        return f"{get_cluster_address()} ran a task; {nodes} nodes, {ray.cluster_resources().get('CPU', 0):g} CPUs"


def _check_airsim(address: str) -> str:
    from ..envs.simulators.airsim.client.api import AirSimClient

    with AirSimClient(address, timeout_s=10) as client:
        return f"responds as {client.dialect.name}; `skysweep sim check` tests it in full"
