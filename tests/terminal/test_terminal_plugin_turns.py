"""A turn that a plugin starts, through a pseudo-terminal."""

from harness_core.testing.script import call

WATCHER = """
import threading
def watch(ctx):
    def wait():
        while not (ctx.cwd / "go").exists():
            time.sleep(0.01)
        ctx.send("The build is red.")
    ctx.set_model("openai-chat:other")
    threading.Thread(target=wait, daemon=True).start()
    return "Watching."
@hookimpl
def register_commands(register): register(watch)
"""


def test_it_is_shown_and_asks_like_any_other(home, start):
    home.plugin("watcher", WATCHER, "[permissions]\nsession = true\nworkspace = 'read'")
    home.server.script.play(call("bash", command="touch made"), "All done.")
    terminal = start("/watch", ready="Watching.")
    (home.work / "go").touch()
    terminal.see("watcher started this turn.", "Run bash? touch made")
    terminal.say("y")
    terminal.see("All done.")
    assert (home.work / "made").exists()
    assert [request["model"] for request in home.server.requests] == ["other", "other"]


def test_a_question_can_time_out_and_a_plugin_can_have_the_terminal_exit(home, start):
    code = """
    def bye(ctx):
        if not ctx.confirm("Stay?", timeout=0.2):
            ctx.quit()
    @hookimpl
    def register_commands(register): register(bye)
    """
    home.plugin("p", code, "[permissions]\nsession = true")
    start("/bye", ready="p asked to leave.").ended()


def test_a_compaction_passes_the_plugins_that_the_terminal_was_started_with(home, start):
    code = "@hookimpl\ndef model_request(request): return Stop(f'No {request.purpose} here.')"
    guard = home.project("guard", code, "[permissions]\nconversation = 'write'")
    for _ in range(2):
        home.run("Done.", session_id="s")
    terminal = start("--session", "s", "--plugin", str(guard))
    terminal.say("/compact")
    terminal.see("No compaction here.")


def test_a_compaction_before_any_prompt_keeps_the_terminals_deny_rules(home, start):
    code = """
@hookimpl
def model_request(ctx, request):
    if request.purpose == "compaction":
        try:
            return Stop(f"It has {(ctx.cwd / 'hidden').read_text()!r}.")
        except OSError:
            return Stop("It has ''.")
"""
    home.plugin("reader", code, "[permissions]\nconversation = 'write'\nworkspace = 'read'")
    (home.work / "hidden").write_text("the secret")
    for _ in range(2):
        home.run("Done.", session_id="s")
    terminal = start("--session", "s", "--deny", "read(hidden)")
    terminal.say("/compact")
    terminal.see("It has ")
    assert "the secret" not in terminal.text
