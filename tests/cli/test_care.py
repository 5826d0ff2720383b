"""What every plain command has: examples, completion, suggestions, fitting tables and piped input."""

import re
import select
import shlex
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import click
import pytest

from harness_core.cli.main import cli
from harness_core.command_kit.output import print_table
from pty_driver import TAB, Terminal
from support import HARNESS


def commands(group=cli, words="harness"):
    yield words, group
    for name in group.list_commands(click.Context(group)) if isinstance(group, click.Group) else ():
        yield from commands(group.get_command(click.Context(group), name), f"{words} {name}")


def test_every_command_has_an_example_and_each_example_parses():
    for words, command in commands():
        examples = re.findall(r"(?m)^ +(?:.*\| )?(harness\b.*)", command.help.partition("\b")[2])
        assert examples, f"{words} has no example in its help"
        for example in examples:
            found, args = cli, shlex.split(re.split(r" (?:[<|#]|>+|&&) ", example)[0])[1:]
            while isinstance(found, click.Group) and args and not args[0].startswith("-"):
                found = found.get_command(click.Context(found), args.pop(0))
            assert found, example
            found.make_parser(click.Context(found)).parse_args(args)


def test_bash_completes_commands_and_ids(home):
    home.run("Done.", session_id="my-session")
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    script = home.folder / "rc"
    script.write_text(f"PS1='ready> '\n{home.cli('completion', 'bash').stdout}")
    with Terminal(["bash", "--rcfile", script], columns=120, PATH=path, HOME=str(home.folder)) as shell:
        shell.see("ready>")
        shell.press("harness plug", TAB, "deta", TAB, "cod", TAB)
        shell.see("harness plugins detach coding")
        shell.press("\x15harness run --sess", TAB, "my", TAB)
        shell.see("harness run --session my-session")


def test_a_mistyped_name_gets_a_suggestion(home):
    run = home.run("Done.", session_id="my-session")
    assert "Did you mean 'plugins'?" in home.cli("plugns", expect=2).stderr
    assert "harness run PROMPT" in home.cli("fix the bug", expect=2).stderr
    assert "Did you mean 'my-session'?" in home.cli("sessions", "show", "my-sesion", expect=1).stderr
    assert f"Did you mean '{run.run_id}'?" in home.cli("history", "show", run.run_id[:-1], expect=1).stderr


@pytest.mark.parametrize("word", ["short", "日本語" * 5, "long-" * 14])
def test_a_table_fits_80_columns_and_keeps_each_word_whole(word, monkeypatch, capsys):
    from rich.cells import cell_len

    row = [word, "a/path/that/is/rather/long.md", "some words of prose " * 3]
    monkeypatch.setenv("COLUMNS", "80")
    print_table(["ID", "PATH", "ABOUT"], [row, row])
    shown = capsys.readouterr().out
    assert max(map(cell_len, shown.splitlines())) <= 80
    assert sorted(one for one in shown.split() if not one.isupper()) == sorted(" ".join(row * 2).split())
    monkeypatch.delenv("COLUMNS")
    print_table(["ID", "PATH", "ABOUT"], [row, row])
    assert len(capsys.readouterr().out.splitlines()) == 3


def test_piped_input_follows_the_prompt_or_is_the_prompt(home):
    home.server.script.play(lambda text: text)
    assert home.cli("run", "Review", input="\ufeffa\r\nb\r\n").stdout == "Review\n\na\nb\n"
    assert home.cli("run", input="Only this\n").stdout == "Only this\n"
    assert "not UTF-8 text" in home.cli("run", "-", input="\0", expect=2).stderr


def test_a_reader_that_leaves_early_gets_no_error(home):
    home.server.script.play("line\n" * 100_000)
    done = subprocess.run(f"{shlex.join(HARNESS)} run go </dev/null | head -1", shell=True, capture_output=True)
    assert (done.stdout, done.stderr) == (b"line\n", b"")


@pytest.mark.parametrize("begun", ["", "Half of it"])
def test_run_says_that_it_waits_for_an_open_standard_input(home, begun):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*HARNESS, "run", "go"], text=True, **pipes) as process:
        process.stdin.write(begun)
        process.stdin.flush()
        said = select.select([process.stderr], [], [], 30)[0] and process.stderr.readline()
        assert process.communicate()[0] == "Done.\n"
    assert "Waiting for standard input" in said


def test_an_exit_handler_from_before_the_command_still_runs(home):
    code = "import atexit; atexit.register(print, 'last'); from harness_core.__main__ import main; main()"
    assert subprocess.check_output([sys.executable, "-c", code, "--version"], text=True).endswith("last\n")


def test_tables_give_times_in_the_persons_time_zone(home, monkeypatch):
    stored = home.harness.sessions.find(home.run().session_id).updated_at
    monkeypatch.setenv("TZ", "EAST-5:45")
    local = datetime.fromisoformat(stored) + timedelta(hours=5, minutes=45)
    listed = subprocess.run([*HARNESS, "sessions", "list"], capture_output=True, text=True, check=True).stdout
    assert f"{local:%Y-%m-%d %H:%M}" in listed
