"""An answer is read the same however it is framed, and wherever the network cuts it."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hookspecs import ModelError
from plugins_builtin.models.http1 import HttpResponse, request_head

OK = b"HTTP/1.1 200 OK\r\n"


def framed(framing, pieces):
    body = b"".join(pieces)
    if framing == "length":
        return OK + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    if framing == "close":
        return b"HTTP/1.0 200 OK\nServer: old\n\n" + body
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    return OK + b"Transfer-Encoding: chunked\r\n\r\n" + chunks


def read(*arrivals):
    coming = iter(arrivals)
    response = HttpResponse(lambda: next(coming, b""))
    return response, b"".join(iter(response.read, b""))


@settings(max_examples=150)
@given(
    st.sampled_from(["length", "close", "chunked"]),
    st.lists(st.binary(min_size=1, max_size=20), max_size=5),
    st.sets(st.integers(1, 250), max_size=8),
    st.sampled_from([b"", b"HTTP/1.1 103 Early Hints\r\nContent-Length: 0\r\nLink: </a>\r\n\r\n"]),
)
def test_the_body_is_whole(framing, pieces, cuts, hints):
    wire = hints + framed(framing, pieces)
    response, body = read(*filter(None, (wire[a:b] for a, b in pairwise([0, *sorted(cuts), 1000]))))
    assert (response.status, body, response.keeps_alive) == (200, b"".join(pieces), framing != "close")
    assert "link" not in response.headers


@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_an_answer_that_breaks_off_is_never_taken_for_whole(framing):
    wire = framed(framing, [b"one", b"two"])
    for end in range(1, len(wire)):
        with pytest.raises(ConnectionError, match="broke off"):
            read(wire[:end])


def test_a_connection_that_sends_more_than_its_answer_is_not_used_again():
    response, body = read(framed("length", [b"ours"]) + framed("length", [b"another's"]))
    assert (body, response.keeps_alive) == (b"ours", False)


def test_an_answer_that_is_not_chunked_ends_with_its_connection():
    assert read(OK + b"Transfer-Encoding: identity\r\n\r\nwhole")[1] == b"whole"


def test_what_is_not_http_says_so():
    with pytest.raises(OSError, match="not HTTP"):
        read(b"SSH-2.0-OpenSSH\r\n")


@pytest.mark.parametrize("value", ["secret\r\nX-Other: 1", "secret\0", "secret…"])
def test_a_header_stays_one_header_and_its_value_is_not_shown(value):
    with pytest.raises(ModelError, match="'Authorization' holds") as raised:
        request_head("GET", "/", {"Authorization": value})
    assert "secret" not in str(raised.value)
