"""Construction and main loop of `sim serve`."""

import asyncio
import fcntl
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from .....core.errors import SkysweepError
from ....rendering.camera import UAV_BODY
from ..protocol.messages import DEPTH_VIS, SCENE, SEGMENTATION, ProtocolVariant
from ..protocol.settings_file import SettingsFile, parse_settings
from .handlers.camera_handlers import CameraHandlers
from .handlers.scene_handlers import SceneHandlers
from .handlers.sensor_handlers import SensorHandlers
from .handlers.vehicle_handlers import VehicleHandlers
from .levels import Level
from .rpc_server import Dispatcher, Session
from .service import Service
from .simulation_state import FaultInjectionConfig, SimulationState

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def parse_server_settings(text: str, source: str) -> SettingsFile:
    settings = parse_settings(text, source)
    if not settings.SimMode:
        raise SkysweepError(f'{source}: SimMode: is missing, so AirSim would ask for it; add "SimMode": "Multirotor"')
    if not settings.EnableRpc:
        raise SkysweepError(f"{source}: EnableRpc: expected true, got false; remove the key")
    settings.require_simple_flight(source, allow_external_physics=True)
    return settings


def serve(
    level: SimulationState, settings_text: str, dialect: ProtocolVariant, port: int, on_ready: Callable[[str], None]
) -> None:
    """Serve calls until SIGINT or SIGTERM. Call `on_ready` with the address once the server listens."""
    with _wait_for_first_compilation():
        _compile_kernels(dialect)
    services: list[Service] = [SceneHandlers(level, dialect, settings_text)]
    services += [group(level, dialect) for group in (VehicleHandlers, SensorHandlers, CameraHandlers)]
    dispatcher = Dispatcher(
        level, dialect, {key: call for group in services for key, call in group.get_handlers().items()}
    )
    # AirSim takes a missing LocalHostIp as every interface, and has no authentication.
    host = level.settings.LocalHostIp or "127.0.0.1"

    async def run() -> None:
        loop, stopped = asyncio.get_running_loop(), asyncio.Event()
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, stopped.set)
        try:
            server = await loop.create_server(lambda: Session(dispatcher), host, port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
            raise SkysweepError(f"cannot listen on {host}:{port} ({cause}); change LocalHostIp or the port") from None
        level.start_clock()
        on_ready(f"{host}:{server.sockets[0].getsockname()[1]}")
        await stopped.wait()
        for number in _STOP_SIGNALS:  # a second one would meet a loop that is half closed
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_IGN)
        server.close()

    asyncio.run(run())


@contextmanager
def _wait_for_first_compilation() -> Iterator[None]:
    """Let one of several concurrently starting servers compile the kernels, while the others wait for the cache."""
    with open(__file__) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            with suppress(OSError):  # a file system may have no locks
                fcntl.flock(lock, fcntl.LOCK_SH)
                fcntl.flock(lock, fcntl.LOCK_UN)
        yield


def _compile_kernels(dialect: ProtocolVariant) -> None:
    """Run each kernel on a temporary level, so that no client waits for compilation."""
    ahead = UAV_BODY + np.eye(len(UAV_BODY))[1] * 5
    level = SimulationState(SettingsFile(), Level({"ahead": ahead}), FaultInjectionConfig())
    level.start_clock()
    cameras = CameraHandlers(level, dialect)
    for kind in (SCENE, DEPTH_VIS, SEGMENTATION):
        cameras.get_png("0", kind, "")
    cameras.add_filter("0", SCENE, "*", "")
    cameras.get_detections("0", SCENE, "")
