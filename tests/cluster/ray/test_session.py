"""Starting a private Ray, and the uses of Ray's private API."""

import os
import subprocess
import sys
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import ray
from ray.air.execution._internal import RayActorManager
from ray.exceptions import OutOfMemoryError

from skysweep.cluster.ray import session
from skysweep.cluster.ray.internals import treat_memory_kills_as_actor_deaths
from skysweep.cluster.sweep.failures import unwrap_exception
from skysweep.core.errors import SkysweepError

STARTUP_TIMEOUT = Exception("The current node timed out during startup. This could happen because of anything.")


@pytest.mark.parametrize("failures", [2, 3])
def test_private_ray_start_is_attempted_three_times(failures, monkeypatch):
    processes = []

    def start(*_, **__):
        assert os.environ["RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"] == "1"
        processes.append(subprocess.Popen(["sleep", "60"]))
        if len(processes) <= failures:
            raise STARTUP_TIMEOUT

    monkeypatch.setattr(ray, "init", start)
    monkeypatch.setattr(ray, "get_runtime_context", Mock)
    monkeypatch.setattr(session, "lock_session", nullcontext)
    if failures == 3:
        with pytest.raises(
            SkysweepError, match="did not start in 3 attempts: The current node timed out during startup;"
        ):
            session.ray_session(1).__enter__()
    else:
        with session.ray_session(1):
            assert processes[-1].poll() is None
    assert [process.wait(10) for process in processes] == [-9] * 3


def test_memory_kill_reaches_tune_as_one_actor_death():
    errors = []

    class Actor:
        actor_id = 1

        def _on_error(self, _, error):
            errors.append(error)

    class Task:
        _tracked_actor, _on_error = Actor(), None

    manager, killed = RayActorManager(None), OutOfMemoryError("the node is running low on memory")
    manager._cleanup_actor = lambda tracked_actor: None
    with treat_memory_kills_as_actor_deaths():
        manager._actor_task_failed(Task(), killed)
    assert type(unwrap_exception(ray.cloudpickle.loads(ray.cloudpickle.dumps(errors[0])))) is OutOfMemoryError
    with pytest.raises(RuntimeError, match="unexpected"):  # the patch can be removed once Tune handles this
        manager._actor_task_failed(Task(), killed)


@pytest.mark.slow
def test_warning_about_worker_count_is_not_printed():
    script = """
from skysweep.cluster.telemetry import disable_telemetry
disable_telemetry()
from ray._private.worker import print_to_stdstream
lines = ["WARNING: 32 PYTHON worker processes have been started on node: 1", "another warning"]
print_to_stdstream({"lines": lines, "pid": "raylet", "is_err": False}, False)
"""
    env = {name: value for name, value in os.environ.items() if "DEDUP" not in name}
    printed = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True).stdout
    assert ("another warning" in printed, "PYTHON" in printed) == (True, False)


@pytest.mark.slow
def test_private_ray_starts_before_and_after_a_ray_with_another_token():
    script = """
from skysweep.cluster.ray.internals import patch_private_start
from skysweep.cluster.ray.environment import set_environment
from skysweep.cluster.ray.session import ray_session
import ray
def get_cpu_count():
    return int(ray.get(ray.remote(ray.cluster_resources).remote())["CPU"])
with ray_session(1):
    print(get_cpu_count())
with set_environment({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "another"}), patch_private_start():
    ray.init("local", num_cpus=2, include_dashboard=False)
    print(get_cpu_count())
    ray.shutdown()
with ray_session(3):
    print(get_cpu_count())
"""
    env = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert result.stdout.split() == ["1", "2", "3"], result.stderr
