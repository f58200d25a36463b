"""`python -m skysweep.cluster.precompile` compiles the kernels of the first configs, so that no run waits for them."""

import tempfile
from contextlib import closing
from pathlib import Path

from ..agents.trial import Surroundings
from .config import load_config
from .telemetry import disable_telemetry


def main() -> None:
    disable_telemetry()
    for name in ("quick", "forest"):
        config = load_config(name, ["compute.worlds=16", "ppo.batch=256"]).trial
        with tempfile.TemporaryDirectory() as path, closing(config.trainer(Surroundings(Path(path)))) as trainer:
            trainer.step()


if __name__ == "__main__":
    main()
