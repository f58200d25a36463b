"""`skysweep ui`."""

import contextlib
import signal
import sys
import webbrowser

import click

from ....core.errors import SkysweepError
from ....core.paths import get_data_directory
from ..output import Result, add_json_option


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=5000, show_default=True)
@click.option("--browser/--no-browser", default=True, help="Open the page, when run from a terminal.")
@add_json_option
def command(port: int, browser: bool) -> Result:
    """Serve MLflow's pages for the local store, on this machine only, until Ctrl-C.

    Example: skysweep ui --port 5001
    """
    from ...tracking.client import (
        connect,
        find_experiment,
        format_runs_url,
        get_tracking_uri,
        is_direct_store,
        is_server,
        translate_errors,
    )
    from ...tracking.server import run_mlflow_server

    if is_server(store := get_tracking_uri()):
        url = format_runs_url(store, None)
        return Result({"url": url}, f"MLFLOW_TRACKING_URI names a server, which has its own pages: {url}")
    if not is_direct_store(store):
        return Result({"url": None}, "MLFLOW_TRACKING_URI names a hosted service, which has its own pages.")
    click.echo("Starting MLflow...")
    with translate_errors():
        experiment_id = find_experiment(connect())
    url = format_runs_url(f"http://127.0.0.1:{port}", experiment_id)
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    artifacts = ["--artifacts-destination", (get_data_directory() / "artifacts").as_uri()]
    with contextlib.suppress(KeyboardInterrupt), run_mlflow_server(store, port, artifacts) as server:
        click.echo(f"MLflow is at {url} (Ctrl-C ends it)")
        if browser and sys.stdin.isatty():
            webbrowser.open(url)
        raise SkysweepError(f"MLflow's server exited unexpectedly with code {server.wait()}")
    return Result({"url": url}, "MLflow has stopped.")
