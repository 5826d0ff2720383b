"""Accepting connections on threads of their own, and copying bytes between two of them."""

import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

BLOCK = 1 << 16


class Acceptor:
    """Serves a listening socket, which it owns, until it is closed. That ends every connection too."""

    def __init__(self, listener: socket.socket, serve: Callable[[socket.socket], object], at_once: int = 256) -> None:
        self._listener = listener
        self._serve = serve
        self._slots = threading.Semaphore(at_once)
        self._open: set[socket.socket] = set()
        self._closing, self._closer = socket.socketpair()
        self._is_closed = False
        listener.setblocking(False)
        threading.Thread(target=self._accept, name="sandbox listener", daemon=True).start()

    def stop_listening(self) -> None:
        """Connections that are open go on."""
        for each in (self._listener, self._closer):
            hang_up(each)
        self._closer.close()
        self._slots.release()

    def close(self) -> None:
        self._is_closed = True
        self.stop_listening()
        for connection in list(self._open):
            hang_up(connection)

    def _accept(self) -> None:
        poll = select.poll()
        for each in (self._listener, self._closing):
            poll.register(each, select.POLLIN)
        with self._listener, self._closing:
            while self._slots.acquire() and self._closing.fileno() not in dict(poll.poll()):
                try:
                    connection = self._listener.accept()[0]
                except OSError:
                    self._slots.release()
                    continue
                threading.Thread(target=self._run, args=[connection], name="sandbox connection", daemon=True).start()

    def _run(self, connection: socket.socket) -> None:
        self._open.add(connection)
        try:
            with suppress(OSError), connection:
                connection.setblocking(True)
                if connection.family != socket.AF_UNIX:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if not self._is_closed:
                    self._serve(connection)
        finally:
            self._open.discard(connection)
            self._slots.release()


def splice(client: socket.socket, server: socket.socket) -> None:
    """Copy both ways until both have finished."""
    sending = threading.Thread(target=copy, args=[client, server], name="sandbox relay", daemon=True)
    sending.start()
    copy(server, client)
    sending.join()


def copy(source: socket.socket, target: socket.socket) -> None:
    """An orderly end is passed on as one, since the other direction may go on. A failure ends both."""
    try:
        while block := source.recv(BLOCK):
            target.sendall(block)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        hang_up(source)
        hang_up(target)


def hang_up(connection: socket.socket) -> None:
    """Unlike closing, this wakes a thread that waits on the socket, and reaches the copies that a fork holds."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
