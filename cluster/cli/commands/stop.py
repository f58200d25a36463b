"""`skysweep stop`."""

import click

from ...submit.backends import Address
from ...submit.job import Job
from ..backend_options import add_backend_options, describe_job, find_backend, local_option, print_notice, serialize_job
from ..output import Result, add_json_option


@click.command()
@click.argument("name")
@local_option
@add_backend_options
@add_json_option
def command(name: str, address: Address | None, local: bool) -> Result:
    """Stop a sweep. Its checkpoints stay, and the same name resumes it.

    Example: skysweep stop first
    """
    backend = find_backend(name, address, local)
    if backend is None:
        from ...sweep import control

        status = control.stop_sweep(name)
        return Result(status, control.format_status(status))
    job = backend.job(name)
    if job.has_ended:
        hint = "" if address else "; for one of this name that runs here, give --local"
        return Result(serialize_job(job, backend), f"{describe_job(job, backend)}; nothing to stop{hint}")
    print_notice(f"stopping {name} on {backend}")
    backend.stop(name)
    job = Job(name, "stopped", started=job.started)
    return Result(serialize_job(job, backend), f"{describe_job(job, backend)}; submit the same name to resume")
