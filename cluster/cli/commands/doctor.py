"""`skysweep doctor`."""

import click

from ...submit.backends import Address
from ..backend_options import add_backend_options
from ..output import Result, add_json_option


@click.command()
@add_backend_options
@click.option("--airsim", multiple=True, metavar="HOST:PORT", help="Also connect to this AirSim server.")
@add_json_option
def command(address: Address | None, airsim: tuple[str, ...]) -> Result:
    """Check the install, the simulator, the detector, storage, MLflow and Ray. Fails if any check does.

    Example: skysweep doctor --namespace uav
    """
    from rich.console import Console

    from ...diagnostics import list_checks, run_check

    results = []
    for name, check in list_checks(address, airsim).items():
        with Console(stderr=True).status(f"checking {name}"):
            results.append(run_check(name, check))
    ok = all(result.ok for result in results)
    text = "\n".join(f"{'ok' if result.ok else 'FAIL':4}  {result.check:10}  {result.detail}" for result in results)
    return Result({"ok": ok, "checks": [vars(result) for result in results]}, text, int(not ok))
