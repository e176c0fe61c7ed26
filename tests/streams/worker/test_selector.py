import selectors
import socket
from contextlib import ExitStack

from freshrecall.streams.worker.selector import MAX_READY, FairSelector


def test_in_a_flood_every_socket_gets_its_turn_and_listening_and_new_ones_go_first():
    with ExitStack() as stack, FairSelector() as selector:

        def ready_socket():
            ours, theirs = map(stack.enter_context, socket.socketpair())
            theirs.send(b"x")
            return selector.register(ours, selectors.EVENT_READ).fd

        def chosen():
            return {key.fd for key, _ in selector.select(0)}

        flood = {ready_socket() for _ in range(3 * MAX_READY)}
        passes = [chosen() for _ in range(3)]
        assert (list(map(len, passes)), set().union(*passes)) == ([MAX_READY] * 3, flood)

        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.enter_context(socket.create_connection(server.getsockname()))
        listening, new = selector.register(server, selectors.EVENT_READ).fd, ready_socket()
        assert {listening, new} <= chosen()
        assert {listening, new} & chosen() == {listening}
