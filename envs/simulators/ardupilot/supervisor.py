"""Runs one SITL command, and kills it when the parent closes the control socket or dies.

Usage: python supervisor.py CONTROL_FD isolate|share COMMAND...

It creates the physics and MAVLink sockets, inside a new network namespace if asked to, and passes them to the parent.
It runs as a script in a fresh interpreter, because a process with threads cannot enter a user namespace.
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import threading

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def _isolate_network() -> None:
    try:
        os.unshare(os.CLONE_NEWNET | (os.CLONE_NEWUSER if os.geteuid() else 0))
        with socket.socket(type=socket.SOCK_DGRAM) as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    except (AttributeError, OSError) as error:
        sys.exit(
            f"cannot create a network namespace ({error}); allow user namespaces, or set ardupilot.isolate=false, "
            "which leaves SITL's UDP ports open on every address"
        )


def _open_socket() -> socket.socket:
    handle = socket.socket(type=socket.SOCK_DGRAM)
    handle.bind(("127.0.0.1", 0))
    return handle


def main() -> None:
    control, command = socket.socket(fileno=int(sys.argv[1])), sys.argv[3:]
    if sys.argv[2] == "isolate":
        _isolate_network()
    with _open_socket() as physics, _open_socket() as telemetry, _open_socket() as unused:
        command += ["--sim-port-out", str(physics.getsockname()[1]), "--rc-in-port", str(unused.getsockname()[1])]
        command += ["--serial0", f"udpclient:127.0.0.1:{telemetry.getsockname()[1]}"]
        socket.send_fds(control, [b"ready"], [physics.fileno(), telemetry.fileno()])
    try:
        process = subprocess.Popen(command)
    except OSError as error:
        sys.exit(str(error))

    def kill_on_disconnect() -> None:
        try:
            control.recv(1)
        finally:
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=kill_on_disconnect, daemon=True).start()
    print(f"exit status {process.wait()}", flush=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
