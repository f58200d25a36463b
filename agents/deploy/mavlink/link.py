"""The connection to an autopilot. Its thread repeats the latest setpoint, so a blocked control loop leads to a hold."""

import contextlib
import math
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core.arrays import FloatArray
from ....core.errors import SkysweepError
from ....core.extras import require_extra
from ....envs.config.control_mode import ControlMode
from ....envs.mavlink.autopilot import ATTITUDE, HEARTBEAT, LANDED_STATE, Autopilot
from ....envs.mavlink.setpoints import SetpointSender

with require_extra("autopilot"):
    from pymavlink import mavutil

STOP = (0.0, 0.0, 0.0, 0.0)
_NETWORK_URL = re.compile(r"(udp|udpin|udpout|tcp|tcpin):[\w.-]+:\d{1,5}")
_SERIAL_URL = re.compile(r"(/dev/[^,]+|COM\d+)(?:[,:](\d+))?")
_DEFAULT_BAUD = 57600
_REPEAT_S = 0.05  # PX4 needs setpoints at over 2 Hz
_REQUEST_INTERVAL_S = 1.0
_HEARTBEAT_TIMEOUT_S, _LINK_TIMEOUT_S = 3.0, 30.0


def open_connection(url: str) -> Any:
    """pymavlink would also open a log file or run a program, so the URL is checked first."""
    serial = _SERIAL_URL.fullmatch(url)
    if not (serial or _NETWORK_URL.fullmatch(url)):
        raise SkysweepError(
            f"--mavlink: expected udpin:HOST:PORT, udpout:HOST:PORT, tcp:HOST:PORT or /dev/DEVICE,BAUD, got {url!r}"
        )
    try:
        with contextlib.redirect_stdout(sys.stderr):
            if serial:
                return mavutil.mavserial(serial[1], baud=int(serial[2] or _DEFAULT_BAUD))
            return mavutil.mavlink_connection(url)
    except (OSError, OverflowError, ValueError) as error:
        raise SkysweepError(f"--mavlink: cannot open {url} ({error})") from None


class AutopilotLink:
    """Hold `lock` to use `autopilot` or `sender`. It is notified whenever messages arrive."""

    def __init__(
        self,
        connection: Any,
        system_id: int | None,
        stream_rates: dict[str, float],
        hover_thrust: float,
        max_age_s: float,
    ) -> None:
        self._connection, self._stream_rates, self._max_age_s = connection, stream_rates, max_age_s
        self.lock = threading.Condition()
        self.autopilot = Autopilot(connection.write, system_id)
        self.sender = SetpointSender(self.autopilot, hover_thrust)
        self._received_at: dict[str, float] = {}  # by message type, from `time.monotonic`
        self._attitudes: deque[Any] = deque(maxlen=128)
        self._command: tuple[ControlMode, Sequence[float], float] = (ControlMode.VELOCITY, STOP, math.nan)
        self._expires_s, self._expires_at, self._sent_at = math.inf, math.inf, 0.0  # autopilot time, then wall time
        self._was_in_external_mode = self._is_closing = False
        self._error: Exception | None = None
        self._opened_at = time.monotonic()
        self._thread = threading.Thread(target=self._run_loop, name="mavlink", daemon=True)
        self._thread.start()

    @property
    def time_s(self) -> float | None:
        attitude = self.autopilot.messages.get(ATTITUDE)
        return attitude and attitude.time_boot_ms / 1000

    @property
    def is_engaged(self) -> bool:
        """Whether the operator has handed control over."""
        autopilot = self.autopilot
        return autopilot.is_connected and autopilot.is_armed and autopilot.is_in_external_mode and autopilot.is_airborne

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error

    def find_stale_stream(self) -> str | None:
        """Return a message for the first required stream that is missing or stale."""
        timeouts = dict.fromkeys(self._stream_rates, self._max_age_s)
        for message_type, timeout_s in ({HEARTBEAT: max(_HEARTBEAT_TIMEOUT_S, 6 * self._max_age_s)} | timeouts).items():
            if self._get_age_s(message_type) > timeout_s:
                return f"the autopilot has sent no {message_type} for {timeout_s:g} s"
        return None

    def get_attitude(self, age_s: float) -> FloatArray:
        """Return the Euler angles that were measured `age_s` before the latest."""
        with self.lock:
            time_ms = self._attitudes[-1].time_boot_ms - 1000 * age_s
            nearest = min(self._attitudes, key=lambda message: abs(message.time_boot_ms - time_ms))
        return np.array([nearest.roll, nearest.pitch, nearest.yaw])

    def set_command(
        self, mode: ControlMode, setpoint: Sequence[float], heading: float = math.nan, timeout_s: float = math.inf
    ) -> None:
        """Send it now and repeat it, until `timeout_s` has passed on the autopilot's clock."""
        with self.lock:
            self._command, self._expires_s = (mode, setpoint, heading), (self.time_s or 0) + timeout_s
            self._expires_at = time.monotonic() + timeout_s + self._max_age_s
            self._send_command()

    def close(self) -> None:
        """Command a stop. A datagram may be lost, so it is repeated first."""
        if self._is_closing:
            return
        with contextlib.closing(self._connection), contextlib.suppress(OSError):
            try:
                self.set_command(ControlMode.VELOCITY, STOP)
                time.sleep(3 * _REPEAT_S)
            finally:
                self._is_closing = True
                self._thread.join()

    def _get_age_s(self, message_type: str) -> float:
        return time.monotonic() - self._received_at.get(message_type, -math.inf)

    def _send_command(self) -> None:
        autopilot, self._sent_at = self.autopilot, time.monotonic()
        if not autopilot.is_connected:
            return
        has_expired = (self.time_s or 0) > self._expires_s or self._sent_at > self._expires_at
        if has_expired or not autopilot.is_in_external_mode or self.find_stale_stream():
            self._command = ControlMode.VELOCITY, STOP, math.nan
        # PX4 enters Offboard only while setpoints arrive. ArduCopter would abort its take-off on one.
        self._was_in_external_mode |= autopilot.is_in_external_mode
        is_px4_ready = autopilot.is_px4 and (autopilot.is_in_external_mode or not self._was_in_external_mode)
        if self.is_engaged or is_px4_ready:
            self.sender.send_setpoint(*self._command)

    def _run_loop(self) -> None:
        requested_at = -math.inf
        try:
            while not self._is_closing:
                data = self._read_bytes()
                with self.lock:
                    was_connected = self.autopilot.is_connected
                    self._receive_messages(data)
                    now = time.monotonic()
                    if now - requested_at > _REQUEST_INTERVAL_S or was_connected != self.autopilot.is_connected:
                        requested_at = now
                        self._maintain_link()
                    if now - self._sent_at >= _REPEAT_S:
                        self._send_command()
        except Exception as error:  # raised in the control loop
            self._error = SkysweepError(f"--mavlink: {error}") if isinstance(error, OSError) else error

    def _read_bytes(self) -> bytes:
        data = self._connection.recv(4096) if self._connection.select(_REPEAT_S / 2) else None
        if data == b"" and isinstance(self._connection, mavutil.mavtcp):
            raise ConnectionError("the autopilot closed the connection")
        return data or b""

    def _receive_messages(self, data: bytes) -> None:
        for message in self.autopilot.receive(data):
            self._received_at[message.get_type()] = time.monotonic()
            if message.get_type() == ATTITUDE:
                self._attitudes.append(message)
            self.lock.notify_all()

    def _maintain_link(self) -> None:
        """Send a heartbeat, and request the streams again: a ground station or a reboot can change their rates."""
        if time.monotonic() - self._received_at.get(HEARTBEAT, self._opened_at) > _LINK_TIMEOUT_S:
            raise SkysweepError(f"--mavlink: no heartbeat from an autopilot for {_LINK_TIMEOUT_S:g} s")
        self.autopilot.send_heartbeat()
        if self.autopilot.is_connected:
            for message_type, rate_hz in ({LANDED_STATE: 4.0} | self._stream_rates).items():
                self.autopilot.request_stream(message_type, rate_hz)
