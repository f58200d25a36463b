"""`skysweep sim`: serve, configure and test AirSim."""

import json
import os
import random
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ....core.errors import SkysweepError
from ..output import Result, add_json_option
from .ros import sim_ros

if TYPE_CHECKING:
    from ....envs.simulators.airsim.config import AirSimConfig

_FILE = click.Path(dir_okay=False, path_type=Path)
_DIALECT = click.Choice(["airsim", "colosseum", "cosys"])
_PORT, _DELAY_S = click.IntRange(0, 65535), click.FloatRange(0, 60)
_scenario = click.option("--scenario", default="three-gaps", show_default=True, help="A path, or a shipped name.")
_overrides = click.argument("overrides", nargs=-1, metavar="[airsim.KEY=VALUE]...")


def _sample_delay(context: click.Context, option: click.Parameter, text: str) -> float:
    limits = [_DELAY_S(end, option, context) for end in text.split(":", 1)]
    if not limits[0] <= limits[-1]:
        raise click.BadParameter(f"expected LOW:HIGH with LOW <= HIGH, such as 0.2:0.8, got {text!r}")
    return random.uniform(limits[0], limits[-1])


@click.group()
def command() -> None:
    """Serve, configure and test AirSim.

    Example: skysweep sim settings --output settings.json && skysweep sim serve --settings settings.json
    """


@command.command()
@click.option("--settings", "path", type=_FILE, help="AirSim's settings.json.  [default: the scenario's, or one UAV]")
@click.option("--scenario", help="Add this scenario's target and obstacles to the level.")
@click.option(
    "--level",
    "level_name",
    type=click.Choice(["open", "blocks"]),
    default="open",
    show_default=True,
    help="Open ground, or stacks of blocks around a raised player start, as in AirSim's Blocks.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Layout seed of --scenario.")
@click.option("--port", type=_PORT, help="Overrides ApiServerPort; 0 selects a free port.")
@click.option("--dialect", type=_DIALECT, default="airsim", show_default=True, help="The fork to emulate.")
@click.option(
    "--render-delay",
    default="0",
    callback=_sample_delay,
    metavar="S|LOW:HIGH",
    help="Render time of a frame in seconds, or a range from which it is sampled once at startup.",
)
@click.option("--rough", is_flag=True, help="Emulate an overloaded Unreal: slow physics, stale and empty frames.")
@click.option(
    "--lapse-rate",
    "dropout_rate",
    type=click.FloatRange(0, 1),
    default=0.0,
    help="Fraction of moves whose command drops out for 0.2 s.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the address as one JSON object, once it listens.")
def serve(
    path: Path | None,
    scenario: str | None,
    level_name: str,
    seed: int,
    port: int | None,
    dialect: str,
    render_delay: float,
    rough: bool,
    dropout_rate: float,
    as_json: bool,
) -> None:
    """Run the embedded simulator behind AirSim's protocol, until Ctrl-C.

    Example: skysweep sim serve --settings settings.json --scenario three-gaps
    """
    # Many servers may share a machine. None needs BLAS threads or SciPy, which Numba imports if available.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]
    from ....envs.scene.scenario import load_scenario
    from ....envs.simulators.airsim.config import DEFAULT_PORT, AirSimConfig
    from ....envs.simulators.airsim.protocol.messages import DIALECTS
    from ....envs.simulators.airsim.protocol.settings_file import read_settings_text
    from ....envs.simulators.airsim.server import serve as server
    from ....envs.simulators.airsim.server.levels import build_level
    from ....envs.simulators.airsim.server.simulation_state import FaultInjectionConfig, SimulationState
    from ....envs.simulators.airsim.settings_generator import SensorRequirements, write_settings

    loaded_scenario = load_scenario(scenario) if scenario else None
    if path:
        text = read_settings_text(path)
    elif loaded_scenario:
        text = json.dumps(
            write_settings(SensorRequirements.of(loaded_scenario), AirSimConfig(clock_speed=1), DEFAULT_PORT)
        )
    else:
        text = '{"SettingsVersion": 1.2, "SimMode": "Multirotor", "LocalHostIp": "127.0.0.1"}'
    settings = server.parse_server_settings(text, str(path))
    faults = FaultInjectionConfig(render_delay, rough, dropout_rate, late_scans=DIALECTS[dialect].has_full_scans)
    level = SimulationState(settings, build_level(level_name, settings, loaded_scenario, seed), faults)

    def print_address(address: str) -> None:
        description = {
            "address": address,
            "vehicles": list(level.vehicles),
            "dialect": dialect,
            "render_delay_s": render_delay,
        }
        click.echo(json.dumps(description) if as_json else f"Serving {', '.join(level.vehicles)} at {address}")

    server.serve(level, text, DIALECTS[dialect], int(settings.ApiServerPort) if port is None else port, print_address)


@command.command()
@_scenario
@click.option("--merge", type=_FILE, help="Your own settings.json, to which the scenario's needs are added.")
@click.option("--output", "-o", type=_FILE, help="Write a new file here.  [default: print it]")
@click.option("--port", type=_PORT, help="[default: that of --merge, or 41451]")
@click.option("--colour-px", type=click.IntRange(1, 4096), help="Width and height of the detector's frames, in pixels.")
@click.option("--lidar-beams", type=click.IntRange(0, 4096), default=0, help="Add a lidar for this many level beams.")
@click.option("--lidar-range", type=click.FloatRange(1, 1000), default=40.0, show_default=True, help="In metres.")
@_overrides
@add_json_option
def settings(
    scenario: str,
    merge: Path | None,
    output: Path | None,
    port: int | None,
    colour_px: int | None,
    lidar_beams: int,
    lidar_range: float,
    overrides: Sequence[str],
) -> Result:
    """Write the settings.json with the vehicles and sensors that a scenario needs.

    Example: skysweep sim settings --merge ~/Documents/AirSim/settings.json --output settings.json airsim.clock_speed=3
    """
    from ....envs.scene.scenario import load_scenario
    from ....envs.simulator import Imager, Rays, Sensors
    from ....envs.simulators.airsim.config import DEFAULT_PORT
    from ....envs.simulators.airsim.settings_generator import (
        SensorRequirements,
        require_supported_scenario,
        write_settings,
    )

    loaded_scenario, config = load_scenario(scenario), parse_airsim_config(overrides)
    require_supported_scenario(loaded_scenario)
    config = config.changed({"settings": str(merge)}) if merge else config
    extra_sensors = Sensors(
        {"colour": Imager.on(loaded_scenario.uavs.camera, "colour", colour_px, colour_px)} if colour_px else {},
        {"lidar": Rays.from_beam_count(lidar_beams, lidar_range)} if lidar_beams else {},
    )
    port = config.settings.get("ApiServerPort", DEFAULT_PORT) if port is None else port
    data = write_settings(
        SensorRequirements.of(loaded_scenario).extend_for(loaded_scenario, extra_sensors), config, port
    )
    text = json.dumps(data, indent=2)
    if output is None:
        return Result(data, text)
    if output.exists() and output.read_bytes() != f"{text}\n".encode():
        raise SkysweepError(f"{output}: exists already with different content; remove it or change --output")
    output.write_text(f"{text}\n")
    return Result(data, f"Wrote {output}. Start AirSim with -settings={output.absolute()}")


@command.command()
@click.option("--address", default="127.0.0.1:41451", show_default=True, help="host:port of a running AirSim.")
@_scenario
@click.option("--steps", type=click.IntRange(1, 100_000), default=20, show_default=True, help="Team steps to time.")
@_overrides
@add_json_option
def check(address: str, scenario: str, steps: int, overrides: Sequence[str]) -> Result:
    """Test a running AirSim's settings, level, sensors, flight and speed. This resets its vehicles.

    Example: skysweep sim check --address 127.0.0.1:41451 airsim.target_object=OrangeBall
    """
    from rich.console import Console

    from ....envs.scene.scenario import load_scenario
    from ....envs.simulators.airsim.diagnostics import check_server

    loaded_scenario, config, results = load_scenario(scenario), parse_airsim_config(overrides), []
    for server_address in config.addresses or [address]:
        with Console(stderr=True).status("Connecting") as status:
            for result in check_server(server_address, loaded_scenario, config, steps):
                results.append(result)
                status.update(f"Checked {result.topic}")
    failures = [result.text for result in results if result.verdict == "failed"]
    if failures:
        click.echo(f"error: {failures[0]}", err=True)
    rate = min((result.steps_per_s for result in results if result.steps_per_s), default=None)
    data = {"ok": not failures, "steps_per_s": rate, "findings": [asdict(result) for result in results]}
    text = "\n".join(f"{result.verdict:<7}{result.topic:<12}{result.text}" for result in results)
    return Result(data, text, int(bool(failures)))


command.add_command(sim_ros)


def parse_airsim_config(overrides: Sequence[str]) -> AirSimConfig:
    from ....envs.simulators.airsim.config import AirSimConfig
    from ...config import parse_overrides

    changes = {key.removeprefix("airsim."): value for key, value in parse_overrides(overrides).items()}
    return AirSimConfig().changed(changes, "airsim")
