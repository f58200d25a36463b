"""Location of skysweep's data directory."""

import os
from pathlib import Path

import platformdirs


def get_data_directory() -> Path:
    return Path(os.environ.get("SKYSWEEP_HOME") or platformdirs.user_data_dir("skysweep")).expanduser().absolute()
