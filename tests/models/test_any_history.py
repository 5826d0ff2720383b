"""Whatever has happened in a session, and wherever, no service refuses the request that follows."""

import base64
from itertools import count

from hypothesis import example, given, settings
from hypothesis import strategies as st

from fault_server import status
from harness_core.ports.conversations import ConversationStore
from hookspecs import Image, ToolResult, hookimpl
from strict_services import SERVICES
from wire_formats import Said

NAMES = list(SERVICES)


def picture(start, type):
    return Image(base64.b64encode(start + b" and the rest").decode(), type)


PNG = picture(b"\x89PNG\r\n\x1a\n", "image/png")
PICTURES = [
    PNG,
    picture(b"\xff\xd8\xff\xe0", "image/png"),
    picture(b"GIF89a", "image/gif"),
    picture(b"BM", "image/bmp"),
]
AWKWARD = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "anyOf": [{"$ref": "#/$defs/tree"}, {"properties": {"$top": {"enum": [1, 2]}}, "required": ["$top"]}, {}],
    "$defs": {
        "tree": {
            "properties": {
                "size": {"type": "number", "exclusiveMinimum": 0},
                "tags": {"type": ["array", "null"]},
                "below": {"type": "array", "items": [{"$ref": "#/$defs/tree"}, True]},
                "any": True,
            }
        }
    },
}

CALLS = {
    "works": '{"text": "Fine."}',
    "is silent": '{"text": ""}',
    "is blank": '{"text": " \\n"}',
    "fails": '{"text": "", "fails": true}',
    "shows": '{"text": "", "pictures": [0]}',
    "fails and shows": '{"text": "Broken.", "fails": true, "pictures": [0, 1]}',
    "shows odd ones": '{"text": "See.", "pictures": [2, 3]}',
    "interrupts": '{"text": "", "interrupts": true}',
    "is cut": '{"text": "Ha',
}
calls = st.tuples(
    st.sampled_from(["c1", "", "functions.act:0", "a" * 70, "abcDEF123"]),
    st.sampled_from(["act", "act", "act", "no such.tool"]),
    st.sampled_from(list(CALLS.values())),
)
texts, thoughts = st.sampled_from(["", " \n", "Some words."]), st.sampled_from(["", "Hm."])
stops = st.sampled_from(["stop", "stop", "stop", "length", "refusal"])
steps = st.builds(Said, texts, st.lists(calls, min_size=1, max_size=3), thoughts, stops)
endings = st.builds(Said, texts, st.just([]), thoughts, stops) | st.sampled_from(["fails", "overflows"])
turns = st.tuples(
    st.sampled_from(NAMES),
    st.sampled_from([{}, {}, {"images": [PNG]}, {"images": [PNG], "prompt": ""}, "compact"]),
    st.lists(steps, max_size=2),
    endings,
)
HARD_TURN = (
    "openai-chat",
    {"images": [PNG]},
    [Said("", [("c1", "act", arguments) for arguments in CALLS.values() if "interrupts" not in arguments], "Hm.")] * 2,
    "fails",
)


class Tools:
    def __init__(self, harness):
        self.harness = harness

    @hookimpl
    def register_tools(self, register):
        def act(ctx, text: str, fails: bool = False, pictures: tuple[int, ...] = (), interrupts: bool = False):
            if interrupts:
                self.harness().sessions.interrupt(ctx.session_id)
            return ToolResult(text, tuple(PICTURES[number] for number in pictures), fails)

        register(act, description="Give a result.")
        register(lambda **given: "", name="awkward", description="Has an awkward schema.", schema=AWKWARD)
        register(lambda: "", name="bare", description="Takes nothing.")


def test_no_service_refuses_any_history(home, strict):
    home.reopen(plugins={"tools": Tools(lambda: home.harness)})
    servers, numbers = {name: strict(name) for name in NAMES}, count()

    @settings(max_examples=12)
    @example([HARD_TURN], "high")
    @given(st.lists(turns, min_size=1, max_size=4), st.sampled_from(["", "high"]))
    def check(history, reasoning):
        home.harness.plugins.configure("models", {"reasoning": reasoning})
        session_id = f"s{next(numbers)}"
        for name, options, steps, ending in history:
            failures = {"fails": [status(400)], "overflows": [status(413), Said("A summary.")]}
            acts = [*steps, *(failures[ending] if isinstance(ending, str) else [ending]), Said("Done.")]
            if options == "compact":
                servers[name].run(Said("Done."), session_id=session_id)
                assert home.harness.sessions.compact(session_id).status == "done"
            else:
                servers[name].run(*acts, session_id=session_id, **options)
        messages = home.harness.sessions.get(session_id).messages
        for name, server in servers.items():
            home.part(ConversationStore).replace(session_id, messages)
            run = server.run(Said("Done."), session_id=session_id)
            assert (name, server.refusals, run.answer) == (name, [], "Done.")

    check()
