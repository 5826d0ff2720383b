import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core.agent.compaction import cut_point
from harness_core.errors import Refused
from harness_core.models.tokens import tokens_in
from harness_core.ports.conversations import ConversationStore
from hookspecs import (
    AddContext,
    AssistantMessage,
    Caller,
    Finish,
    ModelError,
    ModelInfo,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
    hookimpl,
)


def assert_acceptable(messages):
    assert isinstance(messages[0], UserMessage)
    due = []
    for message in messages:
        if isinstance(message, ToolMessage):
            assert message.call_id == due.pop(0)
        else:
            assert not due
            due = [call.id for call in getattr(message, "calls", ())]
    assert not due


class Small:
    """A model with a real limit, which calls `fetch` so many times and then answers."""

    def __init__(self, home, *, tells=True, fetches=0, size=4000, window=10_000):
        self.tells, self.fetches, self.size, self.window = tells, fetches, size, window
        self.requests, self.summaries, self.overflows, self.summary = [], [], 0, "SUMMARY"
        self.home = home
        home.reopen(plugins=[self])

    def run(self, prompt="the task", **options):
        return self.home.run(prompt=prompt, model="small:one", session_id="s", tools=["fetch"], **options)

    @hookimpl
    def register_tools(self, register):
        register(lambda: "x" * self.size, name="fetch")

    @hookimpl
    def register_models(self, register):
        register(self.stream, name="small", describe=lambda model: ModelInfo(self.window if self.tells else None))

    def stream(self, request):
        assert_acceptable(request.messages)
        if (tokens := tokens_in(request.messages) + len(request.system) // 4) > self.window:
            self.overflows += 1
            raise ModelError("too long", "overflow")
        if request.system.startswith("You summarise"):
            self.summaries.append(request)
            yield self.summary
        else:
            self.requests.append(list(request.messages))
            self.fetches -= 1
            yield ToolCall(f"c{self.fetches}", "fetch", {}) if self.fetches >= 0 else "Done."
        yield Finish(usage=Usage(input_tokens=tokens))


@pytest.mark.parametrize("tells", [True, False])
def test_a_long_turn_is_compacted_near_the_window_or_else_on_overflow(home, tells):
    model = Small(home, tells=tells, fetches=30)
    run = model.run()
    assert (run.answer, bool(model.overflows)) == ("Done.", not tells)
    assert 2 <= len(model.summaries) <= 6
    assert run.usage.requests == 31 + len(model.summaries)
    texts = [message.text for message in model.requests[-1]]
    assert (texts[0].endswith("SUMMARY"), texts.count("the task"), texts[-1]) == (True, 1, "x" * 4000)
    assert list(home.harness.sessions.get("s").messages[:-1]) == model.requests[-1]


def test_one_result_larger_than_the_window_is_shortened(home):
    model = Small(home, fetches=1, size=100_000)
    assert model.run().answer == "Done."
    assert "characters are left out" in model.requests[-1][-1].text


def test_a_result_that_is_yet_to_be_read_is_kept_though_context_follows_it(home):
    class Reminding(Small):
        @hookimpl
        def model_request(self):
            return AddContext("a reminder")

    model = Reminding(home, fetches=1, size=100_000)
    assert model.run().answer == "Done."
    *_, result, reminder = model.requests[-1]
    assert "characters are left out" in result.text and reminder.text == "a reminder"


def test_a_history_of_many_windows_is_read_in_pieces(home):
    old = [message for n in range(100) for message in (UserMessage(f"<{n}>" + "é" * 1000), AssistantMessage("ok"))]
    home.part(ConversationStore).append("s", old)
    model = Small(home, tells=False)
    assert model.run().answer == "Done."
    read = "".join(request.messages[0].text for request in model.summaries)
    read += "".join(message.text for message in model.requests[-1])
    assert all(f"<{n}>" in read for n in range(100))


def test_a_prompt_that_cannot_fit_fails_and_the_session_goes_on(home):
    model = Small(home)
    assert model.run("y" * 100_000).error == "too long"
    assert model.run("something shorter").answer == "Done."


def test_an_empty_summary_loses_nothing(home):
    model = Small(home, fetches=30)
    model.summary = " "
    assert "no summary" in model.run().error
    assert len(home.harness.sessions.get("s").messages) == 2 * len(model.requests) + 1


def test_a_plugin_may_write_the_summary(home):
    home.plugin("p", "@hookimpl\ndef before_compact(messages): return f'they said {messages[0].text}'")
    home.run(prompt="hello", session_id="s", caller=Caller(agent_id="a"))
    assert home.cli("sessions", "compact", "s").stdout == "they said hello\n"
    assert len(home.server.requests) == 1
    (home.data / "sessions/s/session.json").unlink()
    with pytest.raises(Refused):
        home.run(session_id="s")


def test_the_model_writes_it_if_the_plugin_fails(home):
    home.plugin("p", "@hookimpl\ndef before_compact(messages): 1 / 0")
    home.run("Noted.", session_id="s")
    assert home.harness.sessions.compact("s", "Keep the names").answer == "Noted."
    assert "Keep the names" in home.server.requests[-1]["messages"][0]["content"]
    assert home.harness.sessions.compact("s").answer == ""


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 400)), min_size=1), st.integers(0, 500), st.booleans())
def test_no_cut_parts_a_call_from_its_result(steps, budget, mid_turn):
    messages = []
    for count, size in steps:
        calls = tuple(ToolCall(str(n), "t", {}) for n in range(count))
        messages.append(AssistantMessage("", calls) if calls else UserMessage("x" * size))
        messages += [ToolMessage(call.id, "t", "x" * size) for call in calls]
    tail = messages[cut_point(messages, budget, mid_turn=mid_turn) :]
    assert_acceptable([UserMessage("summary"), *tail])
    assert tail or not mid_turn
