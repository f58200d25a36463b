"""A msgpack-RPC server with the validation, error messages and worker pool of AirSim's rpclib."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

import msgpack

from ..client.rpc import REPLY
from ..protocol.messages import ARGUMENTS, RESULTS, SCALARS, SPARE_THREADS, ProtocolVariant
from .service import warn_once
from .simulation_state import CallError, SimulationState

_MAX_REQUEST_BYTES = 16 << 20
_ACCEPTED: dict[str, tuple[type, ...]] = {"bool": (bool,), "int": (int,), "str": (str, bytes)}
_ACCEPTED |= dict.fromkeys(("float", "double"), (float, int))
_pack, _pack_double = msgpack.Packer(use_single_float=True).pack, msgpack.Packer().pack
_headers = msgpack.Packer()
Reply = Callable[[bytes], None]


def _convert_argument(dialect: ProtocolVariant, kind: str, value: Any) -> Any:
    """Convert `value` for a handler. Missing keys get defaults and extra keys are dropped silently."""
    if kind in SCALARS:
        if type(value) in _ACCEPTED[kind]:
            return value.decode() if isinstance(value, bytes) else type(SCALARS[kind])(value)
    elif kind[0] == "[":
        if isinstance(value, list):
            return [_convert_argument(dialect, kind[1:-1], item) for item in value]
    elif isinstance(value, list if dialect.arrays else dict):
        fields = dialect.structs[kind]
        given = dict(zip(fields, value, strict=False)) if isinstance(value, list) else value
        found = {name: _convert_argument(dialect, part, given[name]) for name, part in fields.items() if name in given}
        return found if len(found) == len(fields) else dialect.create_default(kind) | found
    raise CallError("std::bad_cast")


@cache
def _has_double(dialect: ProtocolVariant, kind: str) -> bool:
    parts = dialect.structs.get(kind.strip("[]"), {}).values()
    return kind == "double" or any(_has_double(dialect, part) for part in parts)


def _pack_result(dialect: ProtocolVariant, kind: str, value: Any) -> bytes:
    """Pack floats as 32-bit, except latitude and longitude. msgpack sets the width per packer, not per field."""
    if not _has_double(dialect, kind):
        return _pack(value)
    if kind == "double":
        return _pack_double(value)
    if kind[0] == "[":
        items = (_pack_result(dialect, kind[1:-1], item) for item in value)
        return _headers.pack_array_header(len(value)) + b"".join(items)
    fields = dialect.structs[kind]
    if dialect.arrays:
        parts = (_pack_result(dialect, part, item) for part, item in zip(fields.values(), value, strict=True))
        return _headers.pack_array_header(len(fields)) + b"".join(parts)
    parts = (_pack(name) + _pack_result(dialect, part, value[name]) for name, part in fields.items())
    return _headers.pack_map_header(len(fields)) + b"".join(parts)


def _pack_header(request_id: Any, error: str | None) -> bytes:
    return _headers.pack_array_header(4) + _pack(REPLY) + _pack(request_id) + _pack(error)


def _log_rejection(method: str, cause: str) -> None:
    """Log a rejected call, because AirSim's clients discard the errors of moves."""
    warn_once(f"{method!a:.80} was rejected: {cause:.300}")


class Dispatcher:
    """A long-running call occupies one worker. Calls are queued while all workers are busy."""

    def __init__(
        self, level: SimulationState, dialect: ProtocolVariant, handlers: dict[str, Callable[..., Any]]
    ) -> None:
        self._level, self._dialect, self._handlers = level, dialect, handlers
        self._busy_workers = 0
        self.queue: deque[tuple[Reply, Any, str, list[Any]]] = deque()

    def process_queue(self) -> None:
        while self.queue and self._busy_workers < len(self._level.vehicles) + SPARE_THREADS:
            reply, request_id, method, arguments = self.queue.popleft()
            self._level.update_physics()
            if error := self._check_signature(method, len(arguments)):
                known = method in self._handlers
                _log_rejection(
                    method,
                    f"this dialect does not take {len(arguments)} arguments"
                    if known
                    else "sim serve does not support it",
                )
                reply(_pack_header(request_id, error) + _pack(None))
                continue
            try:
                result = self._call_handler(method, arguments)
            except Exception as error:  # as in AirSim, a handler's exception becomes the call's error
                _log_rejection(method, str(error))
                text = f"rpclib: function '{method}' (called with {len(arguments)} arg(s)) threw an exception."
                reply(
                    _pack_header(request_id, f"{text} The exception contained this information: {error}.") + _pack(None)
                )
                continue
            if isinstance(result, asyncio.Future):
                self._busy_workers += 1
                result.add_done_callback(partial(self._finish_call, reply, request_id, method))
            else:
                reply(self._pack_response(request_id, method, result))
        self._level.schedule_update()

    def _check_signature(self, method: str, count: int) -> str | None:
        if method not in self._handlers:
            return f"rpclib: server could not find function '{method}' with argument count {count}."
        needed = len(ARGUMENTS[method]) + len(self._dialect.trailing_arguments.get(method, ()))
        if count != needed:  # rpclib has the two numbers swapped
            text = f"rpclib: client error C0002: Function '{method}' was called with an invalid number of arguments."
            return f"{text} Expected: {count}, got: {needed}"
        return None

    def _call_handler(self, method: str, arguments: list[Any]) -> Any:
        kinds, tail = ARGUMENTS[method], self._dialect.trailing_arguments.get(method, ())
        for expected, given in zip(tail, arguments[len(kinds) :], strict=True):
            if _convert_argument(self._dialect, type(expected).__name__, given) != expected:
                raise CallError(f"sim serve supports only {expected!r} as the last argument of this call")
        return self._handlers[method](*map(partial(_convert_argument, self._dialect), kinds, arguments, strict=False))

    def _finish_call(self, reply: Reply, request_id: Any, method: str, outcome: asyncio.Future[Any]) -> None:
        self._busy_workers -= 1
        reply(self._pack_response(request_id, method, outcome.result()))
        if self.queue:
            self.process_queue()

    def _pack_response(self, request_id: Any, method: str, result: Any) -> bytes:
        kind = RESULTS[method]
        return _pack_header(request_id, None) + _pack_result(self._dialect, kind, self._dialect.encode(kind, result))


class Session(asyncio.Protocol):
    """One client's connection. As in AirSim, its pending moves continue after it disconnects."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._replies = dispatcher, list[bytes]()
        self._unpacker = msgpack.Unpacker(max_buffer_size=_MAX_REQUEST_BYTES)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._unpacker.feed(data)
            for _, request_id, method, arguments in self._unpacker:
                self._dispatcher.queue.append((self._enqueue_response, request_id, str(method), list(arguments)))
        except ValueError, TypeError, msgpack.UnpackException:
            self._transport.close()
        self._dispatcher.process_queue()

    def _enqueue_response(self, packet: bytes) -> None:
        if not self._replies:
            asyncio.get_running_loop().call_soon(self._flush)
        self._replies.append(packet)

    def _flush(self) -> None:
        packets, self._replies = self._replies, []
        if not self._transport.is_closing():
            self._transport.write(b"".join(packets))
