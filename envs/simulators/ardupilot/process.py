"""One SITL process, and the two sockets to it: its JSON physics backend and its first serial port."""

import contextlib
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ....core.errors import SkysweepError
from ..pooled.instance import InstanceError
from .config import ArduPilotConfig

_SERVO_PACKET = struct.Struct("<HHI16H")  # magic, frame rate, frame count and pulse widths
_SERVO_MAGICS = 18458, 29569  # of the packets with 16 and 32 channels
_SENSOR_PACKET = (
    b'\n{"timestamp":%.6f,"imu":{"gyro":[%.6f,%.6f,%.6f],"accel_body":[%.5f,%.5f,%.5f]},'
    b'"position":[%.4f,%.4f,%.4f],"velocity":[%.5f,%.5f,%.5f],"attitude":[%.6f,%.6f,%.6f]}\n'
)
_TCP_SERIAL_PORTS = 1, 2, 5, 6, 7, 8  # which SITL would otherwise listen on
_SPEEDUP = 1000  # SITL sleeps to stay below this multiple of real time
_POLL_S = 0.25


class SitlError(InstanceError):
    """The process has exited, or does not respond."""


def find_executable(config: ArduPilotConfig) -> str:
    if not config.command:
        raise SkysweepError("ardupilot.command: is missing; expected the path of an ArduCopter SITL binary")
    if (path := shutil.which(os.path.expanduser(config.command[0]))) is None:
        raise SkysweepError(f"ardupilot.command: expected an executable file, got {config.command[0]!r}")
    return os.path.abspath(path)


class SitlProcess:
    def __init__(self, config: ArduPilotConfig, parameters: Mapping[str, float]) -> None:
        self._timeout_s, self._frame_count = config.timeout_s, -1
        self._physics_address: Any = None
        self._telemetry_address: Any = None
        with contextlib.ExitStack() as stack:
            self.directory = _make_directory(config.log_directory, stack)
            (self.directory / "defaults.parm").write_text("".join(f"{k} {v:.9g}\n" for k, v in parameters.items()))
            control = self._start_supervisor(config, stack)
            if not (descriptors := socket.recv_fds(control, 16, 2)[1]):
                raise self._make_error("did not start")
            self._physics, self._telemetry = (stack.enter_context(socket.socket(fileno=fd)) for fd in descriptors)
            # A timeout in the kernel saves the `poll` that Python's own would add to each frame.
            self._physics.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, int(_POLL_S * 1e6)))
            self._telemetry.setblocking(False)
            self._resources = stack.pop_all()

    def _start_supervisor(self, config: ArduPilotConfig, stack: contextlib.ExitStack) -> socket.socket:
        command = [find_executable(config), "--model", "JSON:127.0.0.1", "--defaults", "defaults.parm"]
        command += ["--speedup", str(_SPEEDUP), "--rate", str(config.physics_hz)]
        command += [argument for port in _TCP_SERIAL_PORTS for argument in (f"--serial{port}", "none")]
        control, child_end = socket.socketpair()
        launcher = [sys.executable, "-IS", str(Path(__file__).with_name("supervisor.py")), str(child_end.fileno())]
        with child_end, (self.directory / "output.txt").open("w") as output:
            self._supervisor = subprocess.Popen(
                [*launcher, "isolate" if config.isolate else "share", *command, *config.command[1:]],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[child_end.fileno()],
                start_new_session=True,
            )
        stack.callback(self._supervisor.wait)
        stack.enter_context(control).set_inheritable(False)
        return control

    def receive_servos(self) -> tuple[int, ...]:
        """Wait for the next frame, and return its pulse widths in microseconds."""
        deadline = time.monotonic() + self._timeout_s
        while True:
            try:
                packet, address = self._physics.recvfrom(128)
            except BlockingIOError:
                if self._supervisor.poll() is not None:
                    raise self._make_error("exited") from None
                if time.monotonic() > deadline:
                    raise self._make_error(f"was silent for ardupilot.timeout_s={self._timeout_s:g}") from None
                continue
            if len(packet) >= _SERVO_PACKET.size:
                values = _SERVO_PACKET.unpack_from(packet)
                if values[0] in _SERVO_MAGICS and values[2] != self._frame_count:  # SITL resends after a second
                    self._frame_count, self._physics_address = values[2], address
                    return values[3:]

    def send_sensors(self, values: Sequence[float]) -> None:
        """Answer a frame with the time, gyroscope, accelerometer, NED position, NED velocity and Euler angles."""
        self._physics.sendto(_SENSOR_PACKET % tuple(values), self._physics_address)

    def iter_telemetry(self) -> Iterator[bytes]:
        """Yield the MAVLink data that has arrived, without waiting."""
        with contextlib.suppress(BlockingIOError):
            while True:
                data, self._telemetry_address = self._telemetry.recvfrom(65536)
                yield data

    def send_mavlink(self, data: bytes) -> None:
        if self._telemetry_address:
            self._telemetry.sendto(data, self._telemetry_address)

    def close(self) -> None:
        self._resources.close()

    def _make_error(self, event: str) -> SitlError:
        lines = (self.directory / "output.txt").read_text(errors="replace").strip().splitlines()
        return SitlError(f"ardupilot.command: SITL {event}; its last output was: {' | '.join(lines[-3:]) or 'nothing'}")


def _make_directory(log_directory: str | None, stack: contextlib.ExitStack) -> Path:
    """Return SITL's working directory, which is temporary unless logs are kept."""
    if log_directory is None:
        return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sitl-")))
    (parent := Path(log_directory).expanduser().absolute()).mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="sitl-", dir=parent))
