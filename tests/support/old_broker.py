"""A proxy on loopback that makes a broker look like one without topic ids: Kafka before 2.8, or an older Redpanda."""

import contextlib
import socket
import socketserver
import struct
import threading

NEWEST = {0: 9, 1: 11, 3: 9}  # the versions offered of Produce, Fetch and Metadata
API_VERSIONS, WITH_ADDRESSES = 18, (3, 10, 60)


def frames(connection):
    with contextlib.suppress(OSError), connection.makefile("rb") as stream:
        while len(size := stream.read(4)) == 4:
            yield stream.read(int.from_bytes(size))


def aged(answer, version):
    answer = bytearray(answer)
    count, start, size = (answer[6] - 1, 7, 7) if version >= 3 else (int.from_bytes(answer[6:10]), 10, 6)
    for at in range(start, start + count * size, size):
        key, _, newest = struct.unpack_from(">hhh", answer, at)
        struct.pack_into(">h", answer, at + 4, min(newest, NEWEST.get(key, newest)))
    return answer


def relay(source, target, change):
    with contextlib.suppress(OSError):
        for frame in map(change, frames(source)):
            target.sendall(len(frame).to_bytes(4) + frame)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def without_topic_ids(address):
    """Gives the proxy's address."""
    host, port = address.split(":")

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            asked = {}

            def request(frame):
                asked[frame[4:8]] = struct.unpack_from(">hh", frame)
                return frame

            def answer(frame):
                key, version = asked.pop(frame[:4])
                if key == API_VERSIONS and frame[4:6] == b"\0\0":
                    return aged(frame, version)
                ends = (host.encode() + int(number).to_bytes(4) for number in (port, proxy.server_address[1]))
                return frame.replace(*ends) if key in WITH_ADDRESSES else frame

            with socket.create_connection((host, port)) as broker:
                for connection in (broker, self.request):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=relay, args=(self.request, broker, request), daemon=True).start()
                relay(broker, self.request, answer)

    with socketserver.ThreadingTCPServer((host, 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"{host}:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()
