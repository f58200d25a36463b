"""A trainer that costs nothing and fails on request. Tests and benchmarks name it as a user's kind, `toy:Toy`."""

import json
import os
import sys
import time
from pathlib import Path
from typing import ClassVar

from skysweep.agents.trial import Progress, Summary, TrialConfig
from skysweep.core.settings import Settings

CREATED_TRAINERS = []


class Stop(Settings):
    steps: int = 10


class Toy(TrialConfig):
    progress_metric: ClassVar[str] = "train/skill"
    final_metric: ClassVar[str] = "eval/skill"

    rate: float = 1
    """Skill gained in each step."""
    luck: float = 0
    """Added to the score for each unit of the seed."""
    width: int = 1
    stop: Stop = Stop()
    cpu_s: float = 0
    """CPU time consumed in each step."""
    extra_metrics: int = 0
    checkpoint_bytes: int = 0
    cpus: float = 1
    data: str | None = None
    nan_at: int | None = None
    crash_at: int | None = None
    gate: str | None = None
    """A file. Until it exists, steps past `gate_at` make no progress."""
    gate_at: int = 5
    hang_once: str | None = None
    """A file. The process that creates it hangs."""
    pids: str | None = None
    """A directory in which each step creates a file named after its process."""
    evaluation_s: float = 0
    """Time spent in `finish`, with heartbeats, after the model is stored."""
    evaluation_fails: bool = False
    leak_mb: int = 0
    """Allocated at the first step, for the life of the process."""
    can_set_steps: bool = True
    uses_ray: bool = True

    @property
    def needs_ray(self):
        return self.uses_ray

    @property
    def total_steps(self):
        return self.stop.steps

    def bundles(self):
        return [{"CPU": self.cpus}]

    def inputs(self):
        return [self.data] if self.data else []

    def trainer(self, context):
        return (CountingTrainer if self.can_set_steps else ToyTrainer)(self, context)

    def evaluate_again(self, model, context):
        return Summary({"eval/skill": json.loads((model / "skill.json").read_text()) - 0.5}, {})


class ToyTrainer:
    def __init__(self, config, context):
        self.config, self.steps, self.skill = config, 0, 0.0
        self.context = context
        CREATED_TRAINERS.append(config.seed)
        self.data = context.inputs[config.data].read_text() if config.data else None

    def step(self):
        config = self.config
        if config.pids:
            Path(config.pids, str(os.getpid())).touch()
        if config.gate and self.steps >= config.gate_at and not os.path.exists(config.gate):
            time.sleep(0.1)
            return Progress(0, {}, False)
        if config.hang_once and not os.path.exists(config.hang_once):
            Path(config.hang_once).touch()
            time.sleep(3600)
        if config.leak_mb and not self.steps:
            sys.leaked_by_toy = b"x" * (config.leak_mb << 20)
        busy_until = time.thread_time() + config.cpu_s
        while time.thread_time() < busy_until:
            sum(range(1000))
        self.steps += 1
        self.skill += config.rate
        if self.steps == config.nan_at:
            raise FloatingPointError("the loss is NaN")
        if self.steps == config.crash_at:
            raise RuntimeError("out of order")
        metrics = {"train/skill": self.skill, "metrics/mAP50(B)": self.steps, "train/undefined": float("nan")}
        metrics["train/mission/lap_s"] = 100 - self.skill
        metrics |= {f"extra/{index}": self.skill + index for index in range(config.extra_metrics)}
        return Progress(1, metrics, self.steps >= config.stop.steps)

    def save(self, directory):
        (directory / "state.json").write_text(json.dumps([self.steps, self.skill]))
        (directory / "ballast").write_bytes(bytes(self.config.checkpoint_bytes))

    def load(self, directory):
        self.steps, self.skill = json.loads((directory / "state.json").read_text())

    def finish(self, directory):
        (directory / "model").mkdir()
        (directory / "model" / "skill.json").write_text(json.dumps(self.skill))
        if self.config.evaluation_s or self.config.evaluation_fails:
            self.context.keep_model()
        deadline = time.monotonic() + self.config.evaluation_s
        while time.monotonic() < deadline:
            self.context.alive()
            time.sleep(0.1)
        if self.config.evaluation_fails:
            raise RuntimeError("the simulator is gone")
        score = self.skill + self.config.luck * self.config.seed
        report = {"skill": self.skill, "steps": self.steps, "data": self.data}
        return Summary(
            {"eval/skill": score, "eval/mission/lap_s": 100 - score}, report | {"trainer_count": len(CREATED_TRAINERS)}
        )

    def close(self):
        pass


class CountingTrainer(ToyTrainer):
    def set_steps(self, steps):
        self.steps = steps
