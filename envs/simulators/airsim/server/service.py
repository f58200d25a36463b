"""The base class of the RPC handler groups."""

import asyncio
import logging
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ..protocol.messages import ProtocolVariant
from .simulation_state import CallError, SimulationState
from .vehicle_state import VehicleState

log = logging.getLogger(__name__)


def rpc_method[F: Callable[..., Any]](method: str) -> Callable[[F], F]:
    """Register the decorated method as the handler of `method`. It returns the result or a future of it."""

    def mark_handler(handler: F) -> F:
        handler.__dict__["method"] = method
        return handler

    return mark_handler


@lru_cache(maxsize=1024)
def warn_once(text: str) -> None:
    log.warning("%s", text)


def delay_result(seconds: float, result: Any = None) -> Any:
    if seconds <= 0:
        return result
    future: asyncio.Future[Any] = asyncio.Future()
    asyncio.get_running_loop().call_later(seconds, future.set_result, result)
    return future


class Service:
    def __init__(self, level: SimulationState, dialect: ProtocolVariant) -> None:
        self.level, self.dialect = level, dialect

    def get_handlers(self) -> dict[str, Callable[..., Any]]:
        marked = {name: item.method for name, item in vars(type(self)).items() if hasattr(item, "method")}
        return {method: getattr(self, name) for name, method in marked.items()}

    def get_vehicle(self, name: str) -> VehicleState:
        return self._find_vehicle(name, "API", "this is simulation-only API")

    def get_sim_vehicle(self, name: str) -> VehicleState:
        return self._find_vehicle(name, "Sim-API", "this is not a simulation")

    def _find_vehicle(self, name: str, api: str, reason: str) -> VehicleState:
        vehicles = self.level.vehicles
        if name and name not in vehicles:  # AirSim's exact message, which clients match
            raise CallError(
                f"Vehicle {api} for '{name}' is not available. This could either because {reason} or this vehicle does "
                "not exist"
            )
        return vehicles[name or next(iter(vehicles))]
