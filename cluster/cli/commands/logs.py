"""`skysweep logs`. It streams to standard output, so it cannot use `add_json_option`."""

import json
import time
from collections.abc import Iterator

import click

from ...submit.backends import Address
from ..backend_options import add_backend_options, describe_job, find_backend, local_option, print_notice, serialize_job

_POLL_INTERVAL_S = 2


@click.command()
@click.argument("name")
@click.option("--follow", "-f", is_flag=True, help="Continue until the sweep ends, and fail unless it succeeds.")
@local_option
@add_backend_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(name: str, follow: bool, address: Address | None, local: bool, as_json: bool) -> int:
    """Print a submitted sweep's output, or a local one's progress.

    Example: skysweep logs first --follow
    """
    backend = find_backend(name, address, local)
    output = (
        _poll_progress(name, follow)
        if backend is None
        else backend.follow(name, print_notice)
        if follow
        else backend.read_logs(name)
    )
    chunks = []
    for text in output:
        if as_json:
            chunks.append(text)
        else:
            click.echo(text, nl=False)
    if backend is None:
        from ...sweep import control

        data = {"name": name, "state": control.get_status(name)["state"]}
        final_line = f"{name}: {data['state']}"
    else:
        job = backend.job(name)
        data, final_line = serialize_job(job, backend), describe_job(job, backend)
    if as_json:
        click.echo(json.dumps(data | {"logs": "".join(chunks)}))
    elif follow:
        print_notice(final_line)
    return int(follow and data["state"] not in ("succeeded", "finished"))


def _poll_progress(name: str, follow: bool) -> Iterator[str]:
    """Yield a line for each change of a trial in the storage, because a local sweep's output is not stored."""
    from ...sweep import control

    last_lines: dict[int, str] = {}
    while True:
        status = control.get_status(name)
        for trial in status["trials"]:
            parts = [trial["state"], f"{trial['steps']:,} steps", trial["setting"], trial["error"]]
            line = f"trial {trial['trial']}: {'; '.join(filter(None, parts))}\n"
            if last_lines.get(trial["trial"]) != line:
                last_lines[trial["trial"]] = line
                yield line
        if not follow or status["state"] != "running":
            yield f"{status['error']}\n" if status["error"] else ""
            return
        time.sleep(_POLL_INTERVAL_S)
