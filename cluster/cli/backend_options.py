"""The options that select a job backend, and the formatting of its jobs."""

import functools
from collections.abc import Callable
from typing import Any

import click

from ..submit.backends import Address
from ..submit.job import Job, JobBackend

_OPTIONS = [
    click.option("--ray", metavar="URL", help="A Ray job server, such as http://head:8265."),
    click.option("--kube", is_flag=True, help="Kubernetes, in the kubeconfig's context and namespace."),
    click.option("--namespace", "-n", metavar="NAME", help="Kubernetes, in this namespace."),
    click.option("--context", metavar="NAME", help="Kubernetes, in this context."),
]


def add_backend_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the backend options to `command`, and pass it their `address`, or None if none is set."""

    @functools.wraps(command)
    def run(ray: str | None, kube: bool, namespace: str | None, context: str | None, **kwargs: Any) -> Any:
        kube = bool(kube or namespace or context)
        if bool(ray) + kube + kwargs.get("local", False) > 1:
            raise click.UsageError("--ray, --local and the Kubernetes options are mutually exclusive")
        return command(address=Address(ray, context, namespace) if ray or kube else None, **kwargs)

    return functools.reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), run)


local_option = click.option("--local", is_flag=True, help="Read the sweep's storage, even if it was submitted.")


def find_backend(name: str | None, address: Address | None, local: bool) -> JobBackend | None:
    """Return the backend of `address`, of the last submission of `name`, or of RAY_ADDRESS. None means local."""
    if local:
        return None
    address = address or (Address.load(name) if name else None) or Address.from_environment()
    return address.connect() if address else None


def print_notice(message: str) -> None:
    click.echo(message, err=True)


def describe_job(job: Job, backend: JobBackend) -> str:
    return f"{job.name}: {job.state} on {backend}" + (f" ({job.detail})" if job.detail else "")


def serialize_job(job: Job, backend: JobBackend) -> dict[str, Any]:
    return vars(job) | {"place": str(backend)}
