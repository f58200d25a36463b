"""A proxy between clients and AirSim that records the calls and can inject camera faults."""

import contextlib
import socket
import threading

import msgpack

from skysweep.envs.simulators.airsim.config import split_address


class RecordingProxy:
    def __init__(self, address):
        self.calls = {}  # method and arguments, by connection and request id
        self.fault = None  # "late", "empty", "refused" or "frozen"
        self._delayed_replies, self._last_images = [], None
        self._server_address, self._listener = split_address(address), socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept_clients, daemon=True).start()

    def get_calls(self, method):
        return [arguments for name, arguments in list(self.calls.values()) if name == method]

    def _accept_clients(self):
        while True:
            threading.Thread(target=self._forward_requests, args=self._listener.accept()[:1], daemon=True).start()

    def _forward_requests(self, client):
        with client, socket.create_connection(self._server_address) as server:
            threading.Thread(target=self._forward_replies, args=(server, client), daemon=True).start()
            for request in _iter_messages(client):
                self.calls[client, request[1]] = request[2:]
                server.sendall(msgpack.packb(request))

    def _forward_replies(self, server, client):
        for reply in _iter_messages(server):
            if self.calls[client, reply[1]][0] == "simGetImages":
                if self.fault == "late":
                    self._delayed_replies.append(reply)
                    continue
                reply[2:] = self._inject_fault(reply[3])
            with contextlib.suppress(OSError):
                client.sendall(msgpack.packb(reply))
                while self._delayed_replies and self.fault != "late":
                    client.sendall(msgpack.packb(self._delayed_replies.pop()))

    def _inject_fault(self, images):
        if self.fault == "refused":
            return "no camera", None
        if self.fault == "empty":
            return None, [image | {"width": 0, "height": 0, "image_data_uint8": b""} for image in images]
        if self.fault != "frozen":
            self._last_images = images
        return None, self._last_images


def _iter_messages(connection):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    unpacker = msgpack.Unpacker()
    with contextlib.suppress(OSError):
        while data := connection.recv(1 << 16):
            unpacker.feed(data)
            yield from unpacker
