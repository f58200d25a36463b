"""A pipelined msgpack-RPC connection. Not thread-safe."""

import itertools
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgpack

from .....core.errors import SkysweepError
from ...pooled.instance import InstanceError
from ..config import split_address

REQUEST, REPLY = 0, 1
_MAX_REPLY_BYTES = 1 << 30


class RpcError(InstanceError):
    """The server returned an error for a call. The connection is still usable."""


class Call:
    """A pending request. It can be discarded if its result is not needed."""

    def __init__(self, connection: Connection, method: str, decode: Callable[[Any], Any] | None) -> None:
        self.method, self.done = method, False
        self._connection, self._decode = connection, decode
        self._error = self._result = None

    def wait(self, timeout_s: float) -> bool:
        """Return whether the response arrived within `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        while not self.done and self._connection.receive_responses(deadline - time.monotonic()):
            pass
        return self.done

    def result(self) -> Any:
        address, timeout_s = self._connection.address, self._connection.timeout_s
        if not self.wait(timeout_s):
            raise InstanceError(f"AirSim at {address} did not respond to {self.method} within {timeout_s:g} s")
        if self._error is not None:
            raise RpcError(f"AirSim at {address} rejected {self.method}: {self._error}")
        return self._decode(self._result) if self._decode else self._result

    def set_response(self, error: Any, result: Any) -> None:
        self._error, self._result, self.done = error, result, True


class Connection:
    """AirSim executes pending calls concurrently and in any order, so pipeline only independent calls."""

    def __init__(self, address: str, timeout_s: float) -> None:
        self.address, self.timeout_s = address, timeout_s
        try:
            self._socket = socket.create_connection(split_address(address), timeout_s)
        except ValueError as error:
            raise SkysweepError(str(error)) from None
        except OSError as error:
            raise InstanceError(f"no AirSim answers at {address} ({error.strerror or error})") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._packer = msgpack.Packer()
        self._unpacker = msgpack.Unpacker(unicode_errors="replace", max_buffer_size=_MAX_REPLY_BYTES)
        self._ids = itertools.count(1)
        self._pending: dict[int, Call] = {}

    def send(self, method: str, rows: Sequence[Sequence[Any]], decode: Callable | None = None) -> list[Call]:
        """Start one call of `method` for each row of arguments."""
        calls = {next(self._ids) % 2**32: Call(self, method, decode) for _ in rows}
        packets = [
            self._packer.pack([REQUEST, request_id, method, row]) for request_id, row in zip(calls, rows, strict=True)
        ]
        self._pending |= calls
        try:
            self._socket.settimeout(self.timeout_s)
            self._socket.sendall(b"".join(packets))
        except OSError as error:
            raise self._create_connection_error(error) from None
        return list(calls.values())

    def receive_responses(self, timeout_s: float) -> bool:
        """Process the available responses. Return False if no data arrived within `timeout_s`."""
        try:
            self._socket.settimeout(max(timeout_s, 0))
            if hasattr(socket, "TCP_QUICKACK"):
                # AirSim delays each response until the previous one is acknowledged, which Linux defers by 40 ms.
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            data = self._socket.recv(1 << 16)
        except TimeoutError, BlockingIOError:
            return False
        except OSError as error:
            raise self._create_connection_error(error) from None
        if not data:
            raise InstanceError(f"AirSim at {self.address} closed the connection")
        try:
            self._unpacker.feed(data)
            for _, request_id, rpc_error, result in self._unpacker:
                self._pending.pop(request_id).set_response(rpc_error, result)
        except ValueError, TypeError, KeyError, msgpack.UnpackException:
            raise InstanceError(f"{self.address} does not speak AirSim's protocol; check the port") from None
        return True

    def close(self) -> None:
        self._socket.close()

    def _create_connection_error(self, error: OSError) -> InstanceError:
        return InstanceError(f"the connection to AirSim at {self.address} failed ({error.strerror or error})")
