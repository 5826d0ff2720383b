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


def test_stored_replies_keep_their_usage_after_a_restart(pi):
    pi.load("""
        pi.registerCommand("cost", { handler(_, ctx) {
          const replies = ctx.sessionManager.getBranch().filter((entry) => entry.message?.role === "assistant");
          ctx.ui.notify(replies.map(({ message }) => message.usage.totalTokens).join());
        } });
    """)
    pi.say("go", call("ls"), "Done.")
    pi.say("go", "Done.")
    pi.home.reopen()
    pi.say("/cost")
    assert pi.home.notices() == ["110,110,110"]


def test_a_dialog_closes_when_its_signal_aborts(pi):
    pi.load("""
        pi.registerCommand("ask", { async handler(_, ctx) {
          const fs = await import("node:fs");
          const controller = new AbortController();
          const timer = setInterval(() => fs.existsSync("asked") && controller.abort(), 5);
          const first = await ctx.ui.confirm("First?", "", { signal: controller.signal });
          clearInterval(timer);
          ctx.ui.notify(`${first} ${await ctx.ui.confirm("Second?")}`);
        } });
    """)

    def hear(event):
        pi.home.events.append(event)
        if event.type == "question.asked" and event.body.title == "First?":
            (pi.home.work / "asked").touch()
        elif event.type == "question.asked":
            pi.home.harness.questions.answer(event.body.id, "yes")

    pi.home.run(prompt="/ask", on_event=hear, interactive=True)
    assert pi.home.notices() == ["false true"]


def test_a_message_that_triggers_no_turn_costs_no_request(pi):
    pi.load("""
        let left = 2;
        pi.on("agent_end", () => left-- > 0 && pi.sendMessage({ content: "a note" }, { triggerTurn: false }));
    """)
    assert pi.say("go").usage.requests == 1
    assert pi.say("again").usage.requests == 1 and "a note" in pi.home.sent()
