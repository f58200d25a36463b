"""One AirSim server, launched or attached to."""

import secrets
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from .....core.errors import SkysweepError
from ....scene.scenario import Scenario
from ....simulator import Sensors
from ...pooled.instance import Instance, InstanceError, InstanceResponse
from ..client.api import AirSimClient
from ..config import COMMAND_VARIABLE, AirSimConfig
from ..settings_generator import SensorRequirements, write_settings
from .address_lock import AddressLock
from .lockstep_session import LockstepSession
from .process import SimProcess

_POLL_S = 0.1


class AirSimInstance(Instance):
    """Attaches to `address`, or else launches the config's command. After a failure, the next reset does so again."""

    def __init__(self, config: AirSimConfig, address: str | None) -> None:
        super().__init__()
        self._config, self._address, self._token = config, address, ""
        self._is_closing = threading.Event()
        self._lock = AddressLock(address, config) if address else None
        self._requirements: SensorRequirements | None = None
        self._process: SimProcess | None = None
        self._client: AirSimClient | None = None
        self._session: LockstepSession | None = None

    def prepare_server(self, scenario: Scenario, sensors: Sensors) -> None:
        """Lock the address, or start a process that has the required sensors without waiting for it."""
        if self._lock:
            with suppress(InstanceError):  # the first request reports it
                self._connect()
            return
        requirements = (self._requirements or SensorRequirements.of(scenario, sensors)).extend_for(scenario, sensors)
        if self._process and requirements == self._requirements:
            return
        self._close_connection()
        if (command := self._config.launch_command()) is None:
            raise SkysweepError(f"airsim.command is not set, nor is {COMMAND_VARIABLE} on {socket.gethostname()}")
        self._requirements, self._token = requirements, secrets.token_hex(8)
        self._process = SimProcess(command, lambda port: write_settings(requirements, self._config, port, self._token))

    def start(self, scenario: Scenario, sensors: Sensors) -> None:
        """Also wait until the server responds."""
        with suppress(SkysweepError):
            self.prepare_server(scenario, sensors)
            self._connect()

    def execute_request(self, method: str, argument: Any) -> InstanceResponse:
        started_at = time.monotonic()
        try:
            if method == "reset":
                scenario, sensors, argument = argument
                self._open_session(scenario, sensors)
            if self._session is None:
                raise InstanceError("the instance was restarted during the episode")
            snapshot = getattr(self._session, method)(argument)
        except InstanceError as error:
            cause = (self._process and self._process.describe_exit()) or str(error)
            self._close_connection()
            raise InstanceError(cause) from None
        return InstanceResponse(snapshot, self._session.pop_events(), time.monotonic() - started_at)

    def release(self) -> None:
        """Restore the level, and leave the process running for the next simulator."""
        session, self._session = self._session, None
        try:
            if session:
                session.close()
        except InstanceError:
            self._close_connection()

    def close(self) -> None:
        self._is_closing.set()
        self.thread.shutdown(cancel_futures=True)
        if self._lock:
            self.release()
            self._lock.close()
        self._close_connection()

    def _open_session(self, scenario: Scenario, sensors: Sensors) -> None:
        if not self._session or (self._session.scenario, self._session.sensors) != (scenario, sensors):
            self.release()
            if not self._lock:
                self.prepare_server(scenario, sensors)
            self._session = LockstepSession(self._connect(), self._config, scenario, sensors)

    def _connect(self) -> AirSimClient:
        if self._lock and not self._client:
            self._lock.acquire()
            self._client = AirSimClient(str(self._address), self._config.timeout_s)
        timeout_s = self._config.start_timeout_s
        deadline = time.monotonic() + timeout_s
        while not self._client:
            assert self._process
            try:
                self._client = AirSimClient(self._process.address, self._config.timeout_s)
            except InstanceError as error:
                if self._process.describe_exit() or self._is_closing.wait(_POLL_S):
                    raise
                if time.monotonic() > deadline:
                    hint = "check that the command passes on its settings, or raise airsim.start_timeout_s"
                    raise InstanceError(f"{error} {timeout_s:g} s after its start; {hint}") from None
        if self._process and self._client.settings.Skysweep.Instance not in ("", self._token):
            raise InstanceError(f"another instance took the port of {self._process.address}")
        return self._client

    def _close_connection(self) -> None:
        if self._client:
            self._client.close()
        if self._process:
            self._process.stop()
        self._client = self._process = self._session = None
