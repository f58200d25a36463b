"""The `skysweep` command. A sub-command's module is imported only when it runs, which keeps `--help` instant."""

import importlib
import os
import sys

import click

from ...core.errors import SkysweepError
from ..gc_tuning import defer_garbage_collection
from ..telemetry import disable_telemetry

COMMANDS = {
    "train": "Train one team, then evaluate it.",
    "evaluate": "Evaluate a trained team on unseen episodes.",
    "sweep": "Run or resume a hyperparameter sweep.",
    "submit": "Send a sweep to a Ray job server or to Kubernetes.",
    "runs": "List runs.",
    "status": "Show a sweep's progress.",
    "logs": "Print a submitted sweep's output.",
    "stop": "Stop a sweep, keeping its checkpoints.",
    "sync": "Upload a sweep's event log to MLflow.",
    "clean": "Delete local copies of what MLflow has stored.",
    "ui": "Open MLflow on the local store.",
    "scenario": "Validate and plot scenarios.",
    "vehicle": "Fit a vehicle model to flight logs.",
    "detector": "Train and score the YOLO detector.",
    "sim": "Serve, configure and test AirSim.",
    "planner": "Train and fly the wide-area planner.",
    "export": "Write one ONNX bundle per UAV.",
    "fly": "Run one bundle as an onboard loop.",
    "doctor": "Check the installation and its environment.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__name__}.commands.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="skysweep")
def cli() -> None:
    """Train teams of UAVs to fly without GPS or radio.

    Example: skysweep train quick seed=1
    """


def main() -> None:
    disable_telemetry()
    defer_garbage_collection()
    sys.path.append(os.getcwd())  # for user code named as module:name
    try:
        sys.exit(cli.main(prog_name="skysweep", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        _exit_with_error(error.format_message(), 2)
    except click.ClickException as error:
        _exit_with_error(f"error: {error.format_message()}", error.exit_code)
    except (SkysweepError, OSError) as error:
        _exit_with_error(f"error: {' '.join(str(error).split())}", 1)
    except ModuleNotFoundError as error:
        _exit_with_error(
            f"error: {error.name} is not installed; every command but `fly` needs skysweep's full install", 1
        )
    except click.Abort:
        _exit_with_error("interrupted", 130)


def _exit_with_error(message: str, exit_code: int) -> None:
    click.echo(message, err=True)
    sys.exit(exit_code)
