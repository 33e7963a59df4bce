"""A TCP proxy on loopback that injects faults between a client and a real server."""

import socket
import threading
from contextlib import contextmanager, suppress

from tasks.services.service import LOOPBACK

_REJECTION = b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class FaultProxy:
    """Forwards to `server_port`. Responds with 400 to a request that contains `rejected_text`."""

    def __init__(self, server_port):
        self.listener = socket.create_server((LOOPBACK, 0))
        self.url = f"http://{LOOPBACK}:{self.listener.getsockname()[1]}"
        self.rejected_text = None
        self.dropped_count = 0
        self._server_port = server_port
        self._byte_count = 0
        self.end_outage()

    def start_outage(self, until=lambda: False, *, after_byte_count=0):
        """Close each connection that carries data, from `after_byte_count` until `until()`."""
        self._outage_offset = self._byte_count + after_byte_count
        self._has_outage_ended = until

    def end_outage(self):
        self.start_outage(until=lambda: True)

    def accept_connections(self):
        with suppress(OSError):  # the listener was shut down
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self._serve_client, args=(client,), daemon=True).start()

    def _serve_client(self, client):
        with client, socket.create_connection((LOOPBACK, self._server_port)) as server:
            thread = threading.Thread(target=self._forward_data, args=(server, client), daemon=True)
            thread.start()
            self._forward_data(client, server)
            thread.join()

    def _forward_data(self, source, destination):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                self._byte_count += len(data)
                if self._byte_count > self._outage_offset and not self._has_outage_ended():
                    self.dropped_count += 1
                    break
                if self.rejected_text and self.rejected_text in data.lower():
                    source.sendall(_REJECTION)
                    break
                destination.sendall(data)
        for connection in (source, destination):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def run_proxy(server_port):
    proxy = FaultProxy(server_port)
    thread = threading.Thread(target=proxy.accept_connections)
    thread.start()
    try:
        yield proxy
    finally:
        proxy.listener.shutdown(socket.SHUT_RDWR)
        thread.join()
        proxy.listener.close()
