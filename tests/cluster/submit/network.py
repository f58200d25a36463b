"""An isolated network namespace, for tests that start servers."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import time

import pytest

HUB = "10.99.0.1"
CLONE_NEWNET = 0x40000000


def require_programs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)} on PATH; run .ci/tools and add .tools/bin")


def run_ip(commands, target_pid=None):
    prefix = ["nsenter", f"--net=/proc/{target_pid}/ns/net"] if target_pid else []
    subprocess.run([*prefix, "ip", "-batch", "-"], input=commands.replace("; ", "\n"), text=True, check=True)


@contextlib.contextmanager
def enter_private_network():
    """Move this thread and its subprocesses to a namespace with only loopback and one bridge."""
    require_programs("ip")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        if libc.unshare(CLONE_NEWNET):
            pytest.skip(f"needs to make a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            run_ip(f"link set lo up; link add hub type bridge; addr add {HUB}/24 dev hub; link set hub up")
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


def poll_until(condition, timeout_s=300, poll_interval_s=0.3):
    """Return the first truthy result of `condition`. An `OSError`, such as a refused connection, is retried."""
    deadline = time.monotonic() + timeout_s
    while True:
        with contextlib.suppress(OSError):
            if value := condition():
                return value
        assert time.monotonic() < deadline, "timed out"
        time.sleep(poll_interval_s)
