"""Each service gets the request that it accepts, and one that the table does not know is learnt from once."""

import json

import pytest

import strict_services as rules
from fault_server import status
from harness_core.errors import UsageError
from harness_core.ports.presets import PRESETS
from hookspecs import Image, ToolResult, hookimpl
from hookspecs.models import REASONING_LEVELS
from plugins_builtin.models.reasoning import effort_for
from plugins_builtin.models.services import SERVICES, dialect_of
from wire_formats import Said

DONE = Said("Done.")
LIST = Said(calls=[("c1", "ls", "{}")], thought="Hm.")
PNG = Image("iVBORw0KGgoAAAAA", "image/png")
SHOWN = {"type": "adaptive", "display": "summarized"}
KNOWN = [(name, service.model) for name, service in rules.SERVICES.items()]


def set_reasoning(home, value, **more):
    home.harness.plugins.configure("models", {"reasoning": value, **more})


@pytest.fixture
def screenshots(home):
    def fail():
        return ToolResult("Broken.", (PNG,), is_error=True)

    home.harness.sessions.provide(lambda session: [fail])
    return Said(calls=[("c1", "fail", "{}"), ("c2", "ls", "{}")])


def test_every_service_has_a_row_a_preset_and_a_mock_whose_rules_name_their_sources():
    assert set(SERVICES) == set(PRESETS) <= {service.provider for service in rules.SERVICES.values()}
    assert all(rule.source for service in rules.SERVICES.values() for rule in service.rules)


def test_the_image_of_a_failed_call_follows_anthropics_results(strict, screenshots):
    server = strict("anthropic")
    assert (server.run(screenshots, DONE).answer, server.refusals) == ("Done.", [])
    content = server.seen[-1].body["messages"][-1]["content"]
    assert [block["type"] for block in content] == ["tool_result", "tool_result", "image", "text"]
    assert content[0]["is_error"]


def test_an_image_that_a_service_cannot_take_fails_its_own_prompt_alone(strict):
    server = strict("xai")
    run = server.run(DONE, images=[Image("R0lGODlh", "image/gif")], session_id="s")
    assert (run.status, server.seen) == ("failed", []) and "xai takes png, jpeg" in run.error
    assert server.run(DONE, images=[PNG], session_id="s").answer == "Done."
    assert PNG.data in server.seen[0].text and "An image was left out" in server.seen[0].text


def test_deepseek_gets_its_reasoning_back_and_an_empty_one_where_there_was_none(strict):
    server = strict("deepseek")
    assert server.run(LIST, Said(calls=LIST.calls), DONE).answer == "Done."
    assert [reply["reasoning_content"] for reply in rules.replies(server.seen[-1].body)] == ["Hm.", ""]


@pytest.mark.parametrize(("model", "cached"), [("~anthropic/claude-opus-latest", 1), ("anthropic/x", 1), ("a/b", 0)])
def test_openrouter_is_asked_to_cache_for_anthropics_models(strict, model, cached):
    server = strict("openrouter", model=model, rules=[])
    server.run(DONE)
    assert ("cache_control" in server.seen[0].body) == cached


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("openai", "prompt_cache_key"),
        ("mistral", "prompt_cache_key"),
        ("fireworks", "prompt_cache_key"),
        ("openrouter", "session_id"),
        ("xai", "x-grok-conv-id"),
    ],
)
def test_a_sessions_requests_share_a_cache_key_that_does_not_name_it(strict, name, place):
    server, keys = strict(name), []
    for session_id in ("ann", "bob"):
        server.run(LIST, DONE, session_id=session_id)
        keys += {(seen.body | seen.headers)[place] for seen in server.seen}
    assert len(keys) == len({*keys} - {"ann", "bob"}) == 2


def test_an_argument_whose_name_is_refused_goes_by_another(home, strict):
    class Tools:
        @hookimpl
        def register_tools(self, register):
            schema = {"properties": {"$top": {"type": "integer"}}, "required": ["$top"]}
            register(lambda **given: f"got {given}", name="rows", description="Rows.", schema=schema)

    home.reopen(plugins={"tools": Tools()})
    server = strict("anthropic")
    assert server.run(Said(calls=[("c", "rows", '{"_top": 3}')]), DONE).answer == "Done."
    assert "got {'$top': 3}" in server.seen[-1].text and not server.refusals


@pytest.mark.parametrize("name", ["mistral", "deepseek", "gemini", "groq"])
def test_a_server_with_an_unknown_name_is_learnt_from_once(home, strict, screenshots, name):
    server = strict(name, provider="openai-chat", model="private", thinks_in="reasoning_content")
    assert server.run(screenshots, LIST, DONE, session_id="s").answer == "Done."
    assert server.refusals
    home.reopen()
    server.refusals.clear()
    assert (server.run(LIST, DONE, session_id="s").answer, server.refusals) == ("Done.", [])


def test_a_server_that_takes_no_cache_key_is_asked_without(faults, play):
    assert play(status(400, "Unknown field: prompt_cache_key"), DONE, model="openai:scripted").answer == "Done."
    assert ["prompt_cache_key" in seen.body for seen in faults.seen] == [True, False]


def test_a_change_that_did_not_help_is_not_kept(faults, play):
    assert play(status(400, "stream_options is odd")).status == "failed"
    assert play(DONE).answer == "Done." and "stream_options" in faults.seen[0].body


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *KNOWN,
        *(("anthropic", model) for model in rules.CLAUDES),
        *(("openai", model) for model in ("gpt-4o", "gpt-5.1", "o3")),
        *(("groq", model) for model in ("llama-3.3-70b-versatile", "openai/gpt-oss-20b")),
    ],
)
def test_one_scale_of_reasoning_serves_every_model(home, strict, name, model):
    server = strict(name, model=model)
    for setting in (*REASONING_LEVELS, "500", "200000"):
        set_reasoning(home, setting)
        assert (setting, server.run(DONE, tools=[]).answer, server.refusals) == (setting, "Done.", [])


@pytest.mark.parametrize(
    ("name", "model", "setting", "sent"),
    [
        (
            "anthropic",
            "claude-haiku-4-5",
            "high",
            {"max_tokens": 64_000, "thinking": {"type": "enabled", "budget_tokens": 16_384}},
        ),
        ("anthropic", "claude-sonnet-4-6", "5000", {"thinking": {"type": "enabled", "budget_tokens": 5000}}),
        ("anthropic", "claude-opus-4-7", "8000", {"output_config": {"effort": "medium"}}),
        ("anthropic", "claude-opus-4-7", "Off", {"thinking": {"type": "disabled"}, "output_config": None}),
        ("anthropic", "claude-opus-4-7", "", {"thinking": None}),
        ("anthropic", "claude-sonnet-5-5", "none", {"thinking": {"type": "between_tools"}, "output_config": None}),
        ("anthropic", "claude-sonnet-5-5", "", {"thinking": SHOWN, "output_config": None}),
        ("vertex", "claude-opus-5-5", "", {"thinking": SHOWN, "output_config": None}),
        ("vertex", "claude-opus-5-5", "none", {"thinking": SHOWN, "output_config": {"effort": "low"}}),
        ("openai", "gpt-5.6-sol", "max", {"reasoning": {"effort": "max", "summary": "auto"}}),
        ("anthropic", "claude-next", "max", {"max_tokens": 20_000, "output_config": {"effort": "high"}}),
        ("anthropic", "claude-plain", "high", {"max_tokens": 4096, "thinking": None}),
        ("openai", "gpt-5", "none", {"reasoning": {"effort": "minimal", "summary": "auto"}}),
        ("openai-chat", "gpt-5.1", "2000", {"reasoning_effort": "low"}),
        ("openai-chat", "gpt-5.1", "minimal", {"reasoning_effort": "low"}),
        ("groq", "qwen/qwen3-32b", "high", {"reasoning_effort": "default"}),
        ("deepseek", "deepseek-v4-pro", "none", {"thinking": {"type": "disabled"}, "reasoning_effort": None}),
    ],
)
def test_reasoning_is_the_nearest_that_the_model_has(home, strict, name, model, setting, sent):
    server = strict(name, model=model)
    set_reasoning(home, setting)
    server.run(DONE)
    assert {field: server.seen[0].body.get(field) for field in sent} == sent


@pytest.mark.parametrize(
    ("name", "model", "least", "most"),
    [
        ("xai", "grok-4.6", "low", "xhigh"),
        ("xai", "grok-3-mini", "none", "high"),
        ("xai", "grok-code-fast-1", None, None),
        ("openai", "gpt-6-sol", "none", "max"),
        ("openai", "gpt-5.2", "none", "xhigh"),
        ("gemini", "gemini-2.5-flash-lite", "none", "high"),
        ("gemini", "gemini-2.5-pro", "minimal", "high"),
        ("gemini", "gemini-3.5-flash", "minimal", "high"),
        ("gemini", "gemini-3.8-flash", "low", "high"),
        ("gemini", "gemini-4-neon", "low", "xhigh"),
        ("ollama", "qwen3", "none", "max"),
        ("ollama", "gpt-oss:20b", "low", "high"),
    ],
)
def test_the_ends_of_the_scale_become_the_models_own(name, model, least, most):
    assert [effort_for(level, dialect_of(name, model).efforts) for level in ("none", "max")] == [least, most]


@pytest.mark.parametrize(
    ("name", "model", "sent"),
    [
        ("openai", "gpt-next", '"effort": "high"'),
        ("openai", "plain", None),
        ("anthropic", "claude-next", '"effort": "high"'),
        ("anthropic", "claude-plain", None),
    ],
)
def test_a_refused_setting_is_not_sent_by_a_later_process(home, strict, name, model, sent):
    server = strict(name, model=model, listing=[])
    set_reasoning(home, "max")
    assert server.run(DONE).answer == "Done." and server.refusals
    assert any("takes no reasoning setting" in notice for notice in home.notices()) == (sent is None)
    home.reopen()
    assert server.run(DONE).answer == "Done."
    [request] = server.seen
    assert sent in request.text if sent else not request.body.keys() & {"thinking", "reasoning", "output_config"}


def test_refused_thinking_is_not_sent_by_a_later_process(home, faults, play, provider):
    play(Said("Yes.", thought="STALE"), session_id="s")
    spoilt = status(400, {"error": {"message": "Invalid `signature` in `thinking` block"}})
    play(spoilt, Said("Yes.", thought="FRESH"), session_id="s")
    home.reopen()
    assert play(DONE, session_id="s").answer == "Done."
    assert [("STALE" in seen.text, "FRESH" in seen.text) for seen in faults.seen] == [(False, True)]


def test_a_setting_off_the_scale_is_named_and_nothing_is_sent(home, faults, play):
    set_reasoning(home, "hgih")
    assert "none, minimal, low, medium, high, xhigh, max or a number" in play(DONE).error and not faults.seen


def test_anthropics_list_is_asked_once(home, strict):
    server, asked = strict("anthropic"), []
    listing = server.listing
    server.listing = lambda handler: asked.append(1) or listing(handler)
    set_reasoning(home, "", max_output_tokens=100_000)
    for _ in range(2):
        home.reopen()
        server.run(DONE)
    assert (asked, server.seen[0].body["max_tokens"]) == ([1], 64_000)


@pytest.mark.parametrize(
    "content", ["", "{", json.dumps({"version": 1, "until": 9e9, "changes": {"efforts": 1}, "is_listed": True})]
)
def test_a_damaged_lesson_is_learnt_again(home, strict, content):
    server = strict("anthropic")
    server.run(DONE)
    [lesson] = home.state.glob("cache/model-notes.json")
    lesson.write_text(content)
    home.reopen()
    assert (server.run(DONE).answer, server.seen[0].body["max_tokens"]) == ("Done.", 64_000)


@pytest.mark.parametrize(
    "complaint",
    [
        "max_tokens is too large: 9000. This model supports at most 8192 completion tokens, whereas you provided 9000.",
        "The maximum tokens you requested exceeds the model limit of 8192.",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "`max_tokens` must be less than or equal to `8192`",
    ],
)
def test_a_limit_above_the_models_own_is_lowered(home, faults, play, complaint):
    home.harness.plugins.configure("models", {"max_output_tokens": 9000})
    assert play(status(400, complaint), DONE).answer == "Done."
    assert [seen.body["max_completion_tokens"] for seen in faults.seen] == [9000, 8192]


def test_a_turns_reasoning_beats_its_models_which_beats_the_setting(home, strict):
    server = strict("openai-chat")

    def effort(**options):
        server.run(DONE, **options)
        return server.seen[0].body["reasoning_effort"]

    set_reasoning(home, "low")
    assert effort() == "low"
    home.settings(
        (home.data / "config/settings.toml").read_text() + '\n[models."openai-chat:gpt-5.1"]\nreasoning = 8000'
    )
    assert [effort(), effort(reasoning=" MAX"), effort(reasoning=0)] == ["medium", "high", "none"]
    with pytest.raises(UsageError, match="minimal, low"):
        effort(reasoning="hard")
