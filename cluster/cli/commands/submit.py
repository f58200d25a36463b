"""`skysweep submit`."""

import io
import os
from pathlib import Path
from typing import Any

import click

from ...submit.backends import Address
from ...submit.job import JobBackend
from ..backend_options import add_backend_options, describe_job, print_notice, serialize_job
from ..output import Result, add_json_option, trust_code_option


@click.command()
@click.argument("config")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--name", help="An existing name resumes that sweep. By default, the config's.")
@add_backend_options
@click.option("--release", help="The Helm release, if the namespace has several.")
@click.option("--cluster", type=click.Choice(["standing", "own"]), help="On Kubernetes: which Ray cluster runs it.")
@click.option("--include", multiple=True, type=click.Path(exists=True, path_type=Path), help="Also send this path.")
@click.option(
    "--env", multiple=True, metavar="NAME[=VALUE]", help="On a Ray job server: set this variable for the job."
)
@click.option("--follow", "-f", is_flag=True, help="Print the output until the job ends, and fail unless it succeeds.")
@click.option("--dry-run", is_flag=True, help="Print what would be sent.")
@trust_code_option
@add_json_option
def command(
    config: str,
    overrides: tuple[str, ...],
    name: str | None,
    address: Address | None,
    release: str | None,
    cluster: str | None,
    include: tuple[Path, ...],
    env: tuple[str, ...],
    follow: bool,
    dry_run: bool,
) -> Result:
    """Send a sweep to a Ray job server or to Kubernetes, with the files and code that its config names.

    Without a backend option, it is sent to the job server in RAY_ADDRESS, or else to Kubernetes.

    Example: skysweep submit smoke --name first --namespace uav --follow
    """
    from ...config import load_config
    from ...submit.packaging import pack_job
    from ...sweep.store.sweep_manifest import get_sweep_storage

    experiment = load_config(config, overrides)
    name = name or experiment.name
    get_sweep_storage(name)  # validates the name
    address = address or (None if release or cluster else Address.from_environment()) or Address()
    backend, address = _connect_backend(address, release, cluster, env)
    backend.check_fit(experiment)
    archive = pack_job(experiment, include, print_notice)
    manifests = backend.submit(name, archive, dry_run)
    if dry_run:
        return Result({"name": name, "files": archive.list_files(), "manifests": manifests}, _format_yaml(manifests))
    address.save(name)
    if follow:
        print_notice(f"{name}: sent to {backend}; Ctrl-C leaves it running")
        for text in backend.follow(name, print_notice):
            click.echo(text, nl=False, err=True)
    job = backend.job(name)
    text = describe_job(job, backend) + ("" if job.has_ended else f"\nfollow it with: skysweep logs {name} --follow")
    return Result(
        serialize_job(job, backend) | {"files": archive.list_files()},
        text,
        int(job.has_ended and job.state != "succeeded"),
    )


def _connect_backend(
    address: Address, release: str | None, cluster: str | None, env: tuple[str, ...]
) -> tuple[JobBackend, Address]:
    """Return the backend, and an address that stays valid if the kubeconfig's current context changes."""
    if address.ray:
        from ...submit.ray_job_backend import RayJobBackend

        if release or cluster:
            raise click.UsageError("--release and --cluster are for Kubernetes; omit them with a Ray job server")
        return RayJobBackend(address.ray, dict(map(_parse_variable, env))), address
    from ...submit.kubernetes.backend import KubernetesBackend

    if env:
        raise click.UsageError("--env is for a Ray job server; on Kubernetes, set ray.env in the chart's values")
    backend = KubernetesBackend(address.context, address.namespace, release, cluster)
    return backend, Address(context=backend.api.context, namespace=backend.api.namespace)


def _parse_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.isidentifier() and (equals or name in os.environ)):
        raise click.UsageError(f"--env {name}: expected NAME=VALUE, or the name of a variable that is set")
    return name, value if equals else os.environ[name]


def _format_yaml(manifests: list[dict[str, Any]]) -> str:
    from ruamel.yaml import YAML

    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.version, writer.default_flow_style = (1, 1), False  # kubectl parses YAML 1.1, in which a bare `on` is true
    writer.dump_all(manifests, text)
    return text.getvalue().replace("%YAML 1.1\n", "").rstrip()
