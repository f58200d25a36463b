"""A sweep that is recorded as the driver records one, from given scores and without training."""

import json
import shutil
import uuid
from pathlib import Path

from skysweep.cluster.config import load_config
from skysweep.cluster.sweep.recording.recorder import Recorder, record_end
from skysweep.cluster.sweep.recording.report import publish_report
from skysweep.cluster.sweep.store.sweep_manifest import get_sweep_storage, register_sweep
from skysweep.cluster.sweep.store.sweep_state import Checkpoint, Journal, Trial
from skysweep.cluster.tracking.client import connect, find_experiment
from skysweep.cluster.tracking.replicator import MlflowReplicator
from skysweep.cluster.tracking.store_record import record_store

TEAM = Path(__file__).parents[2] / "stored" / "format-1" / "model"
EPISODES = 40


class RecordedSweep:
    def __init__(self, *overrides, name=None):
        self.name = name or f"é界-{uuid.uuid4().hex[:8]}"
        self.experiment, self.storage = load_config("quick", overrides), get_sweep_storage(self.name)
        self.id = register_sweep(self.storage, self.experiment, {}, False).id
        record_store(self.storage)
        self.restart()
        self.recorder.record_sweep_start()

    def restart(self):
        self.journal = Journal(self.storage, lambda: None)
        self.recorder = Recorder(self.name, self.experiment, self.journal)
        self.trials = self.journal.ledger.trials

    def start(self, values=None, total_steps=30):
        """Start the next seed of the setting `values`."""
        values = values or {}
        seeds = [trial for trial in self.trials.values() if trial.values == values]
        setting = seeds[0].setting if seeds else len(self.trials)
        trial = Trial(number=len(self.trials), setting=setting, seed_offset=len(seeds), values=values)
        return self.resume(trial, total_steps)

    def resume(self, trial, total_steps):
        trial.total_steps = total_steps
        self.recorder.record_attempt_start(trial, self.experiment.configure(trial.values, trial.seed_offset))
        trial.state, trial.starts, trial.steps = "running", trial.starts + 1, trial.saved_steps
        self.journal.mark_changed(trial)
        return trial

    def train(self, trial, *steps, saves=True, **metrics):
        for step in steps:
            self.journal.ledger.totals.steps += step - trial.steps
            trial.steps, trial.logged_steps = step, max(step, trial.logged_steps)
            if saves:
                trial.checkpoints = [Checkpoint(path=f"{trial.directory}/checkpoints/{step}-0.zip", steps=step)]
            self.recorder.record_progress(trial, {"train/success_rate": step / 1e4, "perf/learn_s": 1.0} | metrics)
        self.journal.mark_changed(trial)
        return trial

    def finish_trial(self, trial, score, selected_steps=None):
        trial.output, trial.output_steps = f"{trial.directory}/output-{trial.steps}-{uuid.uuid4().hex[:6]}", trial.steps
        shutil.copytree(TEAM, Path(self.storage.uri, trial.output, "model"), copy_function=shutil.copyfile)
        outcomes = {"arrived": 0.9, "zone": 0.0, "timeout": 0.025, "lost_target": 0.075}
        evaluation = {"success_rate": score, "interval": [0.5, 0.875], "episodes": EPISODES, "outcomes": outcomes}
        summary = {"kept_env_steps": selected_steps or trial.steps, "evaluation": evaluation}
        self.storage.write(f"{trial.output}/summary.json", json.dumps(summary).encode())
        self.storage.write(trial.checkpoints[0].path, b"weights")
        trial.score = score
        self.recorder.record_evaluation(trial, {"eval/success_rate": score})
        trial.state = "finished"
        self.recorder.record_trial_end(trial)
        self.journal.mark_changed(trial)
        return trial

    def fail_trial(self, trial, error):
        trial.state, trial.error = "failed", error
        self.recorder.record_trial_end(trial, "Traceback")
        self.journal.mark_changed(trial)
        return trial

    def add_setting(self, values, *scores):
        for score in scores:
            self.finish_trial(self.train(self.start(values), 10, 20, 30), score)
        return self

    def close_sweep(self, state="finished", report=False):
        self.journal.flush()
        if report:
            self.journal.ledger.totals.state = state
            publish_report(self.name, self.experiment, self.storage, self.journal)
        record_end(self.journal, self.experiment.sweep is not None, state)
        return self

    def replicate(self):
        """Drain the event log with a new replicator, as the driver does when it exits."""
        self.journal.flush()
        status = MlflowReplicator(self.storage, self.id).drain(self.journal.ledger.segments, 0, lambda status: None)
        record_store(self.storage, next(iter(status.run_ids.values()), None))
        return status

    def get_runs(self):
        client = connect()
        found = client.search_runs([find_experiment(client)], f"tags.`skysweep.sweep_id` = '{self.id}'")
        runs = {run.data.tags["skysweep.trial"]: run for run in found}
        assert len(runs) == len(found), "a trial has two runs"
        return runs

    def get_steps(self, key, metric="train/success_rate"):
        return sorted(point.step for point in connect().get_metric_history(self.get_runs()[key].info.run_id, metric))

    def read_file(self, name):
        return self.storage.read(next(path for path in self.storage.list() if path.endswith(name))).decode()
