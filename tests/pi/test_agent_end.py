from harness_core.testing.script import call


def test_the_replies_of_a_run_carry_their_usage_and_model(pi):
    pi.load("""
        pi.on("agent_end", (event, ctx) => {
          const replies = event.messages.filter((message) => message.role === "assistant");
          ctx.ui.notify(replies.map((reply) => `${reply.model} ${reply.usage.output}`).join());
        });
    """)
    pi.say("go", call("ls"), "Done.")
    pi.say("again")
    assert pi.home.notices() == ["scripted 10,scripted 10", "scripted 10"]
