"""A TCP relay on loopback that simulates outages, latency, rejected requests and lost responses of MLflow."""

import contextlib
import select
import socket
import socketserver
import threading
import time


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.is_down, self.delay_s, self.loses_reply_to = False, 0, None
        self.get_error_response = lambda request: (
            None
        )  # maps a request's first bytes to the status and body of a rejection
        self._port = port
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        loses_reply = False
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)) or self.is_down or (source is server and loses_reply):
                    return
                if source is client and b" HTTP/1.1" in data[:2000]:
                    loses_reply = self.loses_reply_to and self.loses_reply_to in data[:2000]
                    time.sleep(self.delay_s)
                    if get_error_response := self.get_error_response(data):
                        return _send_rejection(client, *get_error_response)
                (server if source is client else client).sendall(data)


def _send_rejection(client, status, body):
    client.sendall(b"HTTP/1.1 %d No\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))
    while client.recv(1 << 16):  # closing while the request body is in transit would reset the connection
        pass
