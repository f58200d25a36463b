"""A launched AirSim process that is terminated when its owner exits."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .....core.errors import SkysweepError
from ..config import is_serve

_SERVE_COMMAND = "skysweep sim serve --settings {settings}"
_UNREAL_FLAGS = ("-settings={settings}", "-RenderOffScreen", "-nosound", "-unattended")
_GRACE_S = 2
# The watchdog reads the launched process group's id from a pipe, and then waits on that pipe. If the owner dies, even
# by SIGKILL, the pipe ends. It waits in a subshell, because Ray kills the direct children of a worker that exits.
_WATCHDOG = """exec 3<&0
(read group <&3 && ! read stopped <&3 && kill -s TERM -- "-$group" && sleep 1 && kill -s KILL -- "-$group"
rm -rf "$1") & wait"""
_LAUNCHER = 'echo $$ >&0; exec "$@" </dev/null'


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def build_command_line(command: str) -> list[str]:
    """Return the argument list of `command`, with its `{settings}` and `{port}` placeholders unfilled."""
    program, *arguments = _split_command(command)
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    executable = shutil.which(os.path.expanduser(program), path=search)
    if executable is None:
        raise SkysweepError(
            f"airsim.command: {program} is not a program on {socket.gethostname()}; check the path and its execute bit"
        )
    return [executable, *arguments, *(() if any("{settings}" in argument for argument in arguments) else _UNREAL_FLAGS)]


def _split_command(command: str) -> list[str]:
    if is_serve(command):
        return shlex.split(_SERVE_COMMAND) + shlex.split(command)[1:]
    return [command] if os.path.isfile(os.path.expanduser(command)) else shlex.split(command)  # a path may hold spaces


class SimProcess:
    def __init__(self, command: str, build_settings: Callable[[int], dict[str, Any]]) -> None:
        """Start `command` on a free port, with the settings that `build_settings` returns for that port."""
        arguments, port = build_command_line(command), find_free_port()
        self.address = f"127.0.0.1:{port}"
        directory = Path(tempfile.mkdtemp(prefix="skysweep-airsim-"))
        settings, self._log = directory / "settings.json", directory / "output.log"
        read_end, self._watchdog_pipe = os.pipe()
        options: dict[str, Any] = {"stderr": subprocess.STDOUT, "start_new_session": True}
        self._watchdog = subprocess.Popen(
            ["sh", "-c", _WATCHDOG, "airsim-watchdog", directory], stdin=read_end, stdout=subprocess.DEVNULL, **options
        )
        os.close(read_end)
        settings.write_text(json.dumps(build_settings(port), indent=2))
        arguments = [
            argument.replace("{settings}", str(settings)).replace("{port}", str(port)) for argument in arguments
        ]
        with self._log.open("wb") as log:
            launcher = ["sh", "-c", _LAUNCHER, "sh", *arguments]
            self._process = subprocess.Popen(launcher, stdin=self._watchdog_pipe, stdout=log, **options)

    def describe_exit(self) -> str | None:
        """Return the exit code and last output lines, or None while the process runs."""
        if (code := self._process.poll()) is None:
            return None
        with self._log.open("rb") as log:
            log.seek(max(self._log.stat().st_size - 400, 0))
            last_lines = " | ".join(log.read().decode(errors="replace").strip().splitlines()[-3:])
        return f"AirSim's process ended with code {code}" + (f" after printing: {last_lines}" if last_lines else "")

    def stop(self) -> None:
        """Terminate the whole process group, because Unreal's start script does not forward signals."""
        self._send_signal(signal.SIGTERM)
        self._send_signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_S)
        self._send_signal(signal.SIGKILL)
        self._process.wait()
        with contextlib.suppress(BrokenPipeError):
            os.write(self._watchdog_pipe, b"stopped\n")
        os.close(self._watchdog_pipe)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._watchdog.wait(_GRACE_S)

    def _send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)
