"""A user's project, with its own `envs/` and `agents/` packages and a trial kind that does not import torch."""

FILES = {
    "envs/units.py": "SCALE = 10\n",
    "agents/__init__.py": "",
    "agents/counting.py": """
import time
from pathlib import Path
from typing import ClassVar

from envs.units import SCALE
from skysweep.agents.trial import Progress, Summary, TrialConfig


class Config(TrialConfig):
    progress_metric: ClassVar[str] = "train/value"
    final_metric: ClassVar[str] = "eval/value"
    table: str
    gate: str = "/"  # until this path exists, the count stays under its end

    @property
    def total_steps(self):
        return 100_000

    def inputs(self):
        return [self.table]

    def trainer(self, surroundings):
        return Counter(self, float(surroundings.inputs[self.table].read_text()))


class Counter:
    def __init__(self, config, base):
        self.config, self.value, self.count, self.resumed_at = config, base * SCALE, 0, 0

    def step(self):
        time.sleep(0.2)
        self.count += 1
        return Progress(1, {"train/value": self.value}, Path(self.config.gate).exists())

    def save(self, directory):
        (directory / "count").write_text(str(self.count))

    def load(self, directory):
        self.count = self.resumed_at = int((directory / "count").read_text())

    def finish(self, directory):
        return Summary({"eval/value": self.value, "eval/resumed_at": self.resumed_at}, {})

    def close(self):
        pass
""",
    "data/table.txt": "4.2",
    "count.yaml": "kind: agents.counting:Config\ntable: data/table.txt\nsweep: {checkpoint_s: 0}\n",
}


def write_job_directory(directory):
    for name, text in FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory
