"""Presets, the ways in which compatible servers differ, and the network in between."""

import json
import ssl
import threading

import msgspec
import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from fault_server import FaultServer, status, stream
from harness_core.errors import UsageError
from harness_core.ports.presets import PRESETS
from hookspecs import ModelError
from plugins_builtin.models import failures, openai_chat
from plugins_builtin.models.events import batches
from wire_formats import Said

DONE = Said("Done.")
A, B = '{"path": "a"}', '{"path": "b"}'


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def piece(arguments, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}} | fields])


@pytest.mark.parametrize("name", [name for name, preset in PRESETS.items() if not preset.is_cloud])
def test_each_preset_uses_its_own_variables(faults, play, monkeypatch, name):
    preset = PRESETS[name]
    monkeypatch.setenv(preset.url_variable, faults.url + "/ ")
    if preset.key_variable:
        monkeypatch.setenv(preset.key_variable, f"key-of-{name}\r\n")
    assert play(DONE, model=f"{name.upper()}:scripted").answer == "Done."
    assert faults.seen[0].key == (f"key-of-{name}" if preset.key_variable else "")


def test_googles_general_key_serves_gemini_when_no_other_does(home, play, faults, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "general-key")
    assert home.harness.accounts.list()[-1].provider == "gemini"
    home.harness.accounts.add("gemini", key="stored-key", url=faults.url, check=False)
    assert play(DONE, model="gemini:scripted") and faults.seen[0].key == "stored-key"
    monkeypatch.setenv("GEMINI_BASE_URL", faults.url)
    assert play(DONE, model="gemini:scripted") and faults.seen[0].key == "general-key"
    monkeypatch.setenv("GEMINI_API_KEY", "own-key")
    assert play(DONE, model="gemini:scripted") and faults.seen[0].key == "own-key"


def test_a_provider_with_no_key_says_how_to_get_one_and_sends_nothing(play):
    with pytest.raises(UsageError, match="Set GROQ_API_KEY, or run: harness accounts add groq"):
        play(DONE, model="groq:scripted")


@pytest.mark.parametrize(
    "events",
    [
        [piece(A, "read"), piece(B, "read")],
        [piece(A, "read", index=0, id="x"), piece(B, "read", index=0, id="y")],
        [piece(A, "read", index=0, id="same"), piece(B, "read", index=1, id="same")],
        [piece(A[:5], "read", id="x"), piece(B[:5], "read", id="y"), piece(A[5:], id="x"), piece(B[5:], id="y")],
        [
            piece(A[:5], "read", index=0),
            piece(A[5:], "read", index=0),
            piece("", "read", index=0),
            piece(B, "read", index=1),
        ],
        [piece({"path": "a"}, "read"), piece({"path": "b"}, "read")],
        [piece(part, "read", index=0) for part in (A, " ", "\n", B[:5], B[5:])],
    ],
)
def test_calls_without_good_ids_indexes_or_a_finish_reason(home, faults, play, events):
    for name in "ab":
        (home.work / name).write_text(f"from {name}")
    assert play(stream([*events, "[DONE]"]), DONE).status == "done"
    results = [message for message in faults.seen[-1].body["messages"] if message["role"] == "tool"]
    assert [result["content"] for result in results] == ["from a", "from b"]
    assert len({result["tool_call_id"] for result in results}) == 2


def test_a_name_in_every_piece_does_not_have_the_arguments_parsed_each_time(home, play, monkeypatch):
    arguments = json.dumps({"path": "a", "content": "{}{} " + "if (a) { b }\n" * 500})
    parsed, decode = [], msgspec.json.decode
    monkeypatch.setattr(msgspec.json, "decode", lambda text, **more: parsed.append(text) or decode(text, **more))
    play(stream([*(piece(letter, "write", index=0) for letter in arguments), "[DONE]"]), DONE, allow=["write"])
    assert (home.work / "a").read_text() == json.loads(arguments)["content"]
    assert sum(isinstance(text, str) and arguments.startswith(text) for text in parsed) == 2


def test_signed_reasoning_of_openrouter_and_gemini_goes_back_whole(faults, play):
    details = [
        {"type": "reasoning.text", "index": 0} | part for part in ({"text": "a"}, {"text": "b"}, {"signature": "s"})
    ]
    signed = piece("{}", "ls", id="x", extra_content={"google": {"thought_signature": "g"}})
    play(stream([*(delta(reasoning="r", reasoning_details=[part]) for part in details), signed, "[DONE]"]), DONE)
    reply = faults.seen[-1].body["messages"][-2]
    assert reply["reasoning_details"] == [{"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}]
    assert reply["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "g"}}


def test_content_in_parts_and_the_servers_own_cost(play):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Yes."}]
    run = play(
        stream([delta(content=parts), {"usage": {"prompt_tokens": 5, "total_tokens": 9, "cost": 0.25}}, "[DONE]"])
    )
    assert (run.answer, run.usage.output_tokens, run.usage.cost) == ("Yes.", 4, 0.25)


def test_thinking_that_came_in_the_content_goes_back_there(faults, play):
    thinking = [{"type": "thinking", "thinking": [{"type": "text", "text": half}]} for half in ("H", "m.")]
    pieces = [[thinking[0]], [thinking[1] | {"signature": "s"}], "Yes."]
    play(stream([*(delta(content=piece) for piece in pieces), "[DONE]"]), session_id="s")
    play(DONE, session_id="s")
    assert faults.seen[-1].body["messages"][-2]["content"] == [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}], "signature": "s"},
        {"type": "text", "text": "Yes."},
    ]


def test_a_character_may_be_cut_between_two_events(play):
    halves = [json.dumps(delta(content=text)) for text in ("a\ud83d", "\ude42b\ud83d", "\ude00")]
    assert play(stream([*halves, "[DONE]"])).answer == "a🙂b😀"


def test_a_server_that_refuses_stream_options_is_asked_without(faults, play):
    assert play(status(422, {"detail": "Extra inputs: stream_options"}), Said(calls=[("c", "ls", "{}")]), DONE).answer
    assert ["stream_options" in seen.body for seen in faults.seen] == [True, False, False]


def test_each_message_is_encoded_once(play, monkeypatch):
    added, add = [], openai_chat.Writer.add
    monkeypatch.setattr(openai_chat.Writer, "add", lambda *given: added.append(given[1]) or add(*given))
    play(*[Said(calls=[("c", "ls", "{}")])] * 5, DONE)
    assert len(added) == len(set(map(id, added))) >= 11


def test_a_flood_of_chunks_arrives_whole(play):
    assert play(stream([delta(content=f"{n} ") for n in range(5000)] + ["[DONE]"])).answer.split() == [
        *map(str, range(5000))
    ]


@given(
    st.lists(st.text("ab é🙂:", min_size=1).map(str.strip)),
    st.sampled_from(["\n", "\r\n"]),
    st.lists(st.integers(0, 99)),
)
def test_events_do_not_depend_on_where_the_bytes_are_cut(texts, newline, cuts):
    body = ("\ufeff" + "".join(f"data: {text}{newline}id: 1{newline}{newline}" for text in texts)).encode()
    edges = [0, *sorted(cuts), len(body) + 100]
    blocks = [body[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    assert [data.decode() for batch in batches(blocks) for data in batch] == texts


@pytest.mark.parametrize(
    ("code", "text", "kind"),
    [
        (400, "This model's maximum context length is 8192 tokens.", "overflow"),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", "overflow"),
        (429, "Rate limit reached: reduce the length of the messages", "limit"),
        (400, "Your credit balance is too low", "limit"),
        (400, "API key not valid. Please pass a valid API key.", "auth"),
        (403, "This project has no access to that model.", "other"),
        (500, "image input is not supported", "other"),
        (502, '<html><img src="/images/x.png">Bad gateway: invalid_response</html>', "unavailable"),
        (529, "Overloaded", "unavailable"),
    ],
)
def test_what_a_refusal_means(code, text, kind):
    assert failures.refusal(code, {}, text.encode()).kind == kind


def test_an_interrupt_ends_connecting(home, faults, monkeypatch):
    released = threading.Event()

    def connect(*arguments, **options):
        home.harness.sessions.interrupt("s")
        released.wait()
        raise OSError

    monkeypatch.setattr("socket.create_connection", connect)
    assert home.run(session_id="s").status == "interrupted"
    released.set()


def test_a_proxy_is_used_with_its_password(faults, play, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://models.invalid/v1")
    monkeypatch.setenv("http_proxy", faults.url.removesuffix("/v1").replace("//", "//me:p%40ss@"))
    assert play(DONE).answer == "Done."
    assert faults.seen[0].path == "http://models.invalid/v1/chat/completions"
    assert faults.seen[0].headers["proxy-authorization"] == "Basic bWU6cEBzcw=="


def test_a_private_authority_is_trusted_only_when_named_and_works_through_a_tunnel(home, faults, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "models.invalid").configure_cert(tls)
    with FaultServer(tls) as secure:
        monkeypatch.setenv("OPENAI_BASE_URL", secure.url)
        assert "SSL_CERT_FILE" in home.run().error and not secure.seen
        authority.cert_pem.write_to_path(home.folder / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(home.folder / "ca.pem"))
        assert home.run().answer == "Done."
        faults.tunnel_to = secure.server_address
        monkeypatch.setenv("OPENAI_BASE_URL", "https://models.invalid/v1")
        monkeypatch.setenv("https_proxy", faults.url.removesuffix("/v1"))
        secure.play(Said(calls=[("c", "ls", "{}")]), Said("Through."))
        assert home.run().answer == "Through."
        assert secure.seen[0].port == secure.seen[1].port
        with FaultServer(tls) as proxy:
            proxy.tunnel_to = secure.server_address
            monkeypatch.setenv("https_proxy", proxy.url.removesuffix("/v1"))
            words = [f"word{number} " for number in range(2000)]
            secure.play(stream([*(delta(content=word) for word in words), "[DONE]"]))
            assert home.run().answer.split() == "".join(words).split()


def test_a_web_page_is_not_taken_for_a_reply_that_broke_off():
    with pytest.raises(ModelError, match="web page") as raised:
        list(batches([b"\n<!DOCTYPE html>\n<html>Sign in</html>"]))
    assert raised.value.kind == "other"


@pytest.mark.parametrize(
    ("tool", "reason", "runs"), [("purge", None, False), ("purge", "tool_calls", True), ("ping", None, True)]
)
def test_a_call_runs_on_its_defaults_only_if_its_arguments_cannot_have_been_lost(home, play, tool, reason, runs):
    ran = []

    def purge(days: int = 0) -> None:
        """Delete what is older."""
        ran.append(days)

    def ping() -> None:
        """Take nothing."""
        ran.append(None)

    home.harness.sessions.provide(lambda session: [purge, ping])
    cut = stream([piece("", tool, id="c"), {"choices": [{"finish_reason": reason}]}, "[DONE]"])
    assert (play(cut, DONE).status, bool(ran)) == ("done", runs)
