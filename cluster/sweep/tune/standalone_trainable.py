"""skysweep's trials as a trainable for your own `tune.Tuner`, without the sweep's storage or MLflow."""

import json
import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from ray import cloudpickle, tune

from ....agents.trial import Surroundings, TrialConfig
from ...config import Experiment, flatten_keys, load_config
from ...tracking.event_log import to_mlflow_name
from ..execution.module_isolation import ModuleIsolation
from ..execution.trainer_runner import TrainerRunner
from ..store.sweep_manifest import check_inputs, find_user_files

_TRAINER_DIRECTORY, _OUTPUT_DIRECTORY, _STEPS_FILE = "trainer", "output", "steps.json"


def trainable(config: Experiment | str | Path, overrides: Sequence[str] = ()) -> type[tune.Trainable]:
    """Return a trainable for a config, by path or shipped name. The keys of `param_space` are its dotted keys."""
    experiment = config if isinstance(config, Experiment) else load_config(config, overrides)
    attributes = {
        "inputs": check_inputs(experiment),
        "modules": ModuleIsolation(find_user_files(experiment)),
        "pickled_experiment": cloudpickle.dumps(experiment),
    }
    return type(experiment.name, (StandaloneTrainable,), attributes)


class StandaloneTrainable(tune.Trainable):
    """The last result includes the evaluation's metrics, and the checkpoint after it contains `output/model`."""

    inputs: ClassVar[dict[str, Path]]
    modules: ClassVar[ModuleIsolation]
    pickled_experiment: ClassVar[bytes]  # so that each trial imports the user's modules again

    @classmethod
    def build_trial_config(cls, config: dict[str, Any]) -> TrialConfig:
        return cloudpickle.loads(cls.pickled_experiment).configure(flatten_keys(config))

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory(cls.build_trial_config(config).bundles())

    def setup(self, config: dict[str, Any]) -> None:
        trial, self._directory = self.build_trial_config(config), Path(tempfile.mkdtemp(prefix="skysweep-"))
        (work_directory := self._directory / "work").mkdir()
        self._runner = TrainerRunner(trial, Surroundings(work_directory, inputs=self.inputs))
        # Tune requires its metric in every result.
        self._placeholders = {to_mlflow_name(name): math.nan for name in (trial.progress_metric, trial.final_metric)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.modules.unload_modules()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        metrics = self._placeholders | self._runner.run_iteration()
        if self._runner.is_trained:
            metrics |= self._runner.write_output(self._directory / _OUTPUT_DIRECTORY)
        return metrics | {"timesteps_total": self._runner.steps, "done": self._runner.is_trained}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        Path(checkpoint_dir, _TRAINER_DIRECTORY).mkdir()
        self._runner.trainer.save(Path(checkpoint_dir, _TRAINER_DIRECTORY))
        Path(checkpoint_dir, _STEPS_FILE).write_text(json.dumps(self._runner.steps))
        if (output := self._directory / _OUTPUT_DIRECTORY).exists():
            shutil.copytree(output, Path(checkpoint_dir, _OUTPUT_DIRECTORY))

    def load_checkpoint(self, checkpoint: Any) -> None:
        steps = json.loads(Path(checkpoint, _STEPS_FILE).read_bytes())
        self._runner.restore_checkpoint(Path(checkpoint, _TRAINER_DIRECTORY), steps)

    def cleanup(self) -> None:
        self._runner.trainer.close()
        shutil.rmtree(self._directory, ignore_errors=True)
