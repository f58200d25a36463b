"""`skysweep status`."""

import click

from ...submit.backends import Address
from ..backend_options import add_backend_options, describe_job, find_backend, local_option, serialize_job
from ..output import Result, add_json_option


@click.command()
@click.argument("name", required=False)
@local_option
@add_backend_options
@add_json_option
def command(name: str | None, address: Address | None, local: bool) -> Result:
    """Show the status of a sweep, or list all sweeps.

    A name that was submitted from this machine is looked up where it was sent.

    Example: skysweep status first
    """
    backend = find_backend(name, address, local)
    if backend is None:
        return _read_stored_status(name)
    if name:
        job = backend.job(name)
        times = [f"{label} {time}" for label, time in (("started", job.started), ("ended", job.ended)) if time]
        return Result(serialize_job(job, backend), "\n".join([describe_job(job, backend), *times]))
    jobs = sorted(backend.jobs(), key=lambda job: job.started or "~")
    text = "\n".join(describe_job(job, backend) for job in jobs) or f"no sweeps on {backend}"
    return Result({"sweeps": [serialize_job(job, backend) for job in jobs]}, text)


def _read_stored_status(name: str | None) -> Result:
    from ...sweep import control

    if name:
        status = control.get_status(name)
        return Result(status, control.format_status(status))
    statuses = [control.get_status(name) for name in control.list_sweep_names()]
    text = "\n".join(f"{status['name']}: {status['state']}" for status in statuses)
    return Result({"sweeps": statuses}, text or "no sweeps here; for submitted ones, give --kube or --ray URL")
