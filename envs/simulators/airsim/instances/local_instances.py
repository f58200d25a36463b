"""The AirSim instances of a simulator that has no pool."""

import itertools
from collections.abc import Sequence

from .....core.errors import SkysweepError
from ....scene.scenario import Scenario
from ....simulator import Sensors
from ...pooled.instance import InstanceError
from ...pooled.provider import LocalProvider
from ..client.rpc import Connection
from ..config import DEFAULT_ADDRESS, AirSimConfig
from .address_lock import AddressInUseError
from .instance import AirSimInstance

_LAUNCH_HINT = "airsim.command: the path of your build, or `serve`, which needs no Unreal"


def open_local_instances(
    config: AirSimConfig, addresses: Sequence[str], scenario: Scenario, count: int, sensors: Sensors
) -> LocalProvider:
    """Provide `count` instances: at free `addresses`, or launched if there are none."""
    instances: list[AirSimInstance] = []
    try:
        for address in addresses or itertools.repeat(None):
            instances.append(instance := AirSimInstance(config, address))
            try:
                instance.prepare_server(scenario, sensors)
            except AddressInUseError:
                instances.pop().close()
                if len(addresses) == 1:
                    raise
            if len(instances) == count:
                return LocalProvider(instances)
        raise SkysweepError(f"airsim.addresses: expected {count} that are not in use, got {len(instances)}")
    except BaseException:
        LocalProvider(instances).close()
        raise


def find_running_addresses(config: AirSimConfig) -> tuple[str, ...]:
    """Return the addresses of a config that launches nothing. Raise unless one of them accepts a connection."""
    if not config.addresses and config.worlds > 1:
        raise SkysweepError(f"airsim.instances: {config.worlds} need airsim.addresses, or {_LAUNCH_HINT}")
    addresses = config.addresses or (DEFAULT_ADDRESS,)
    for address in addresses:
        try:
            Connection(address, config.timeout_s).close()
            return addresses
        except InstanceError as error:
            cause = error
    raise SkysweepError(f"{cause}; start AirSim, or set airsim.addresses to running ones, or {_LAUNCH_HINT}")
