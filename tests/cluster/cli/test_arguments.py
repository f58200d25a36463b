"""Command-line argument parsing."""

import pytest
from click.testing import CliRunner

from skysweep.cluster.cli import cli
from skysweep.core.errors import SkysweepError

TRAIN_COMMANDS = [["train"], ["detector", "train"], ["planner", "train"]]


def run_cli(*args):
    CliRunner().invoke(cli, args, catch_exceptions=False)


@pytest.mark.parametrize("command", TRAIN_COMMANDS)
def test_config_path_with_equals_sign_and_long_override_are_parsed(command, tmp_path):
    (path := tmp_path / "lr=3.yaml").write_text("kind: read")
    with pytest.raises(SkysweepError, match="kind: read is unknown"):
        run_cli(*command, str(path))
    with pytest.raises(SkysweepError, match="sed: unknown key"):
        run_cli(*command, f"sed={'1' * 300}")


def test_invalid_plot_suffix_is_rejected_before_evaluation():
    with pytest.raises(SkysweepError, match=r"--plot: expected a .* got flights\.txt"):
        run_cli("evaluate", "a-run", "--plot", "flights.txt")
