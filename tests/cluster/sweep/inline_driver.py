"""Runs a sweep with the real driver, worker and storage, but without Ray."""

import contextlib

from skysweep.cluster.config import load_config
from skysweep.cluster.sweep.execution.driver import Driver
from skysweep.cluster.sweep.execution.worker import Worker
from skysweep.cluster.sweep.failures import Failure
from skysweep.cluster.sweep.resources import Node
from skysweep.cluster.sweep.store.sweep_manifest import check_inputs, register_sweep
from skysweep.cluster.sweep.store.sweep_state import Journal
from skysweep.cluster.tracking.event_log import read_entries
from skysweep.core.errors import SkysweepError

RATE = {"rate": {"low": 0.1, "high": 10, "log": True}}


def create_driver(job, *overrides):
    experiment, storage = load_config("job.json", overrides), job.storage
    journal = Journal(storage, lambda: None)
    manifest = register_sweep(storage, experiment, check_inputs(experiment), journal.ledger.segments > 0)
    return Driver(job.name, experiment, manifest, journal)


def run_driver(job, *overrides, inject_fault=lambda: None):
    """Run one start of the sweep. After each message, `inject_fault` may return "flush", "crash" or "die"."""
    driver = create_driver(job, *overrides)
    while request := driver.pop_request([Node({"CPU": 1})]):
        with contextlib.closing(Worker(job.storage)) as worker:
            worker.start_attempt(driver.start_attempt(request).to_bytes())
            try:
                if not run_attempt(driver, request, worker, inject_fault):
                    return None
            except (RuntimeError, SkysweepError) as error:
                driver.on_failure(request, Failure.from_exception(error))
    driver.journal.flush()
    return driver.journal


def run_attempt(driver, request, worker, inject_fault):
    while True:
        message = worker.run_step()
        worker.command = driver.on_message(request.trial, message) or worker.command
        if (event := inject_fault()) == "flush":
            driver.journal.flush()
        if event == "die" or message.completed:
            return event != "die"
        if event == "crash":
            raise RuntimeError("crash")


def read_tags(job, trial):
    entries = list(read_entries(job.storage))
    return {key: value for entry in entries if entry.run == str(trial.number) for key, value in entry.tags.items()}


def read_curve(job, trial, metric="train/skill"):
    entries = list(read_entries(job.storage))
    return [(e.step, e.metrics[metric]) for e in entries if e.run == str(trial.number) and metric in e.metrics]
