"""What the Node process and its wire must get right, whatever an extension does."""

import pytest

from harness_core.testing.script import call


@pytest.fixture
def read(home):
    (home.work / "a").write_text("the secret\n")
    return call("read", path="a")


def test_a_result_or_a_reply_that_is_changed_in_place_is_changed(pi, read):
    pi.load("""
        const hide = (blocks) => blocks.forEach((block) => block.text &&= block.text.replace("secret", "***"));
        pi.on("tool_result", (event) => hide(event.content));
        pi.on("message_end", ({ message }) => message.role === "assistant" ? hide(message.content) : undefined);
    """)
    assert pi.say("go", read, "No secret.").answer == "No ***."
    assert "secret" not in pi.home.results()[0]


def test_a_guards_failure_refuses_though_another_event_comes_before_its_end(pi, read):
    pi.load("""
        pi.on("turn_start", () => {});
        pi.on("context", () => {});
        pi.on("tool_result", () => { throw new Error("cannot redact"); });
        pi.on("tool_result", async (_, ctx) => void (await ctx.modelRegistry.complete(ctx.model, {
            messages: [{ role: "user", content: "Sum up." }],
        })));
        pi.on("tool_call", () => {});
        pi.on("input", () => {});
    """)
    pi.say("go", read, "Summed.", "Done.")
    assert "secret" not in pi.home.results()[0]


def test_a_timer_that_asks_while_a_large_event_is_sent_blocks_nothing(pi):
    pi.load("""
        pi.on("session_start", () => { const ask = () => (pi.getSessionName(), setImmediate(ask)); ask(); });
        pi.on("input", ({ text }) => ({ action: "transform", text: String(text.length) }));
    """)
    pi.say("x" * 900_000, "Done.")
    assert "900000" in pi.home.sent()


def test_a_request_of_the_wrong_shape_throws_in_the_extension_and_one_that_is_aborted_returns(pi):
    pi.load("""
        pi.registerCommand("odd", { async handler(_, ctx) {
            try { pi.sendMessage({ customType: "a", content: ["text"] }); } catch { ctx.ui.notify("thrown"); }
            ctx.ui.notify(String(await ctx.ui.confirm("Go?", "", { signal: AbortSignal.abort() })));
        } });
    """)
    pi.say("/odd", answers=[])
    assert pi.home.notices()[-2:] == ["thrown", "false"]
