"""HTTP/1.1 on a socket. llhttp does the parsing: `http.client` takes as long to import as a hundred requests."""

import re
from collections.abc import Callable, Mapping

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from hookspecs import ModelError

MAX_HEAD = 1 << 20
MAX_BODY = 256 << 20

_HEADER = re.compile(r"[!#-'*+.0-9A-Z^-z|~-]+: [\t -~\x80-\xff]*")


def request_head(method: str, target: str, headers: Mapping[str, str]) -> bytes:
    lines = [f"{name}: {value}" for name, value in headers.items()]
    for name, line in zip(headers, lines, strict=True):
        if not _HEADER.fullmatch(line):  # its value may be a key, so that is not shown
            raise ModelError(f"The header {name!r} holds a line break, or another character that HTTP does not allow.")
    return "\r\n".join([f"{method} {target} HTTP/1.1", *lines, "", ""]).encode("latin-1")


class HttpResponse:
    """An answer as it arrives. Making one waits for its head. The `on_…` methods are the parser's."""

    def __init__(self, receive: Callable[[], bytes]) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        """By their names in lower case."""
        self.is_complete = self.keeps_alive = False
        self._next = receive
        self._size = 0
        self._pieces: list[bytes] = []
        self._parser = HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(  # they endanger a proxy, and we pass nothing on
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        while not self.status:
            self._receive(MAX_HEAD)

    def read(self) -> bytes:
        """The next block of the body, which is empty only if that is complete."""
        while not (self._pieces or self.is_complete):
            self._receive(MAX_BODY)
        block = b"".join(self._pieces)
        self._pieces.clear()
        return block

    def _receive(self, limit: int) -> None:
        if not (data := self._next()):
            is_chunked = "chunked" in self.headers.get("transfer-encoding", "").lower()
            if not self.status or is_chunked or "content-length" in self.headers:
                raise ConnectionError("the answer broke off" if self._size else "the server hung up with no answer")
            self.is_complete = True
        elif (size := self._size + len(data)) > limit:
            raise ModelError(f"The server sent more than {limit >> 20} MiB.")
        else:
            self._size = size
            try:
                self._parser.feed_data(data)
            except (HttpParserError, HttpParserUpgrade) as error:
                self.keeps_alive = False
                if not self.is_complete:
                    raise OSError(f"its answer is not HTTP: {error}") from error

    def on_message_begin(self) -> None:
        if self.status:
            raise ValueError("a second answer")
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # others only say that the answer is still to come
            self.status = status

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete, self.keeps_alive = True, self._parser.should_keep_alive()
