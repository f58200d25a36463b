"""A single run in a child process, without Ray."""

import os
import signal
import threading
from unittest import mock

import psutil
import pytest

from skysweep.cluster.config import load_config
from skysweep.cluster.sweep import control, run
from skysweep.cluster.sweep.execution.local_executor import can_run_without_ray
from skysweep.cluster.tracking.sync_status import SyncStatus


@pytest.fixture
def train(current_job, monkeypatch):
    sync_process = mock.Mock(shipped=SyncStatus(), finish=lambda _: SyncStatus())
    monkeypatch.setattr(run, "SyncProcess", lambda *_: sync_process)
    monkeypatch.setattr("ray.init", None)

    def run_single(*overrides):
        return run.run_sweep(load_config("job.json", ["uses_ray=false", *overrides]).as_single_run(), current_job.name)

    return run_single


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], True),
        (["sweep.retries=1"], True),
        (["sweep.seeds=2"], False),
        (["compute.env_runners=1"], False),
        (["compute.gpus=1"], False),
        (["simulator=airsim", "airsim.command=serve"], False),
        (["sweep.callbacks=['ray.tune.logger:TBXLoggerCallback']"], False),
    ],
)
def test_only_a_single_cpu_run_skips_ray(overrides, expected, monkeypatch):
    experiment = load_config("forest", overrides).as_single_run()
    assert can_run_without_ray(experiment) == expected
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    assert not can_run_without_ray(experiment)


@pytest.mark.slow
def test_killed_process_restarts_and_stop_saves_a_checkpoint(current_job, train, wait_for):
    current_job.write(gate=str(current_job.gate), pids=str(current_job.pids))

    def kill_then_stop():
        try:
            wait_for(lambda: current_job.trials and current_job.trials[0].steps == 5)
            os.kill(int(next(current_job.pids.iterdir()).name), signal.SIGKILL)
            wait_for(lambda: current_job.trials[0].restores and current_job.trials[0].steps == 5)
        finally:
            control.stop_sweep(current_job.name, timeout_s=0)

    threading.Thread(target=kill_then_stop).start()
    assert (train().state, current_job.trials[0].saved_steps) == ("stopped", 5)
    assert not any(psutil.pid_exists(int(path.name)) for path in current_job.pids.iterdir())
    current_job.gate.touch()
    assert [(trial["score"], trial["restores"]) for trial in train().trials] == [(10, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "error", "start_count"),
    [
        (["nan_at=3"], "FloatingPointError: the loss is NaN", 1),
        (["crash_at=3", "sweep.retries=1"], "RuntimeError: out of order", 2),
        (["hang_once=hung", "sweep.stall_s=1", "sweep.retries=0"], "TimeoutError: reported nothing", 1),
    ],
)
def test_failure_is_reported_after_its_retries(current_job, train, overrides, error, start_count):
    current_job.write()
    result = train(*overrides)
    assert (result.state, result.error[: len(error)], current_job.trials[0].starts) == ("failed", error, start_count)


@pytest.mark.slow
def test_trial_process_exits_when_the_driver_is_killed(job, wait_for):
    job.write(uses_ray=False, gate=str(job.gate), pids=str(job.pids))
    driver = job.start(command="train")
    job.wait_for_gate(trials=1)
    worker = psutil.Process(int(next(job.pids.iterdir()).name))
    assert worker.ppid() == driver.pid
    driver.kill()
    wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, timeout_s=30)
