"""Rules are held against what bash really runs."""

import os
import shutil
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness_core.agent.tools import shell_syntax
from harness_core.agent.tools.rules import Rule, exactly, matches
from harness_core.agent.tools.subjects import ShellCommand

EXAMPLES = 20_000 if os.environ.get("HARNESS_SOAK") else 400
ALLOWED = ["good add *", "echo *", "printf *", "test *", "cd *"]

STARTS = ["good add", "good add", "echo", "printf", "test", "cd", "good", "evil", "A=1 good add", "time evil", "'evil'"]
STARTS += ["CI=1 good add", "CI=1 evil", "CI=$(evil) good add", "CI='a b' good add", "BASH_ENV=evil good add"]
WORDS = [
    "x",
    "-v",
    "'-'v",
    "evil",
    "*",
    "?v",
    "'a b'",
    '"a b"',
    "'; evil'",
    '"; evil"',
    "'$(evil)'",
    "'a[$(evil)]'",
    "~",
]
TRICKS = [
    *("$(evil)", "`evil`", '"$(evil)"', '"`evil`"', "<(evil)", "${x:-`evil`}", "$((a[$(evil)]))", "$'\\''", "{evil,}"),
    *(
        "<<E\n`evil`\nE\n",
        "> made",
        "2>made",
        "&>made",
        *("2>&1", ">/dev/null", ">/dev/nullx", ">&made", "2>&1made", '"\\"; evil"', '"\\\\"; evil "', "|& evil"),
        *(f"\"$(cat <<'EOF'\n{body}\nEOF\n)\"" for body in ("$(evil)", "EOF\nevil", ')"; evil', 'EOF)"; evil')),
        "#",
        "\\",
        "\\\n",
        "'",
        '"',
        "(",
        ")",
        "{",
        "}",
        "!",
        "\r",
        "&",
    ),
]
JOINTS = [";", " && ", "||", " | ", "\n", ";\n", "&&\n"]

words = st.lists(st.sampled_from(WORDS * 6 + TRICKS), max_size=3)
parts = st.builds(
    lambda start, rest, gap: gap.join([start, *rest]), st.sampled_from(STARTS), words, st.sampled_from("  \t")
)
joined = st.lists(st.tuples(parts, st.sampled_from(JOINTS)), min_size=1, max_size=3)
shaped = joined.map(lambda pairs: "".join(text for pair in pairs for text in pair).removesuffix(pairs[-1][1]))
soup = st.lists(st.sampled_from([*STARTS, *WORDS, *TRICKS, *JOINTS, *" " * 20]), max_size=8).map("".join)
commands = shaped | soup.map("echo ".__add__)


@pytest.fixture(scope="module")
def bash(tmp_path_factory):
    """Runs a command where the only programs are two that log themselves. Gives the log, and any file it made."""
    folder = tmp_path_factory.mktemp("shell")
    programs, work, log = folder / "bin", folder / "work", folder / "log"
    programs.mkdir()
    work.mkdir()
    for name in ("good", "evil"):
        (programs / name).write_text(f'#!/bin/sh\nprintf "%s\\0" "{name} $1" >> {log}\n')
        (programs / name).chmod(0o755)
    bait = {"-v", "a[$(evil)]"}
    for name in bait:
        (work / name).touch()

    def run(command):
        log.write_text("")
        environment = {"PATH": str(programs), "HOME": str(work)}
        argv = [shutil.which("bash"), "-c", command]
        subprocess.run(argv, cwd=work, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        return {*log.read_text().split("\0")[:-1], *(set(os.listdir(work)) - bait)}

    return run


def test_the_oracle_sees_what_runs(bash):
    assert bash("good add; printf -v 'a[$(evil)]' x") == {"good add", "evil "}


@settings(max_examples=EXAMPLES)
@given(commands)
@example("test *")
@example("printf '-'v 'a[$(evil)]' x")
@example("echo x # '\nevil '")
def test_no_command_that_rules_approve_runs_a_program_outside_them(bash, command):
    if ShellCommand(command).is_allowed_by(ALLOWED):
        assert bash(command) <= {"good add"}


@pytest.mark.parametrize("start", ["good add", "echo", "printf -v", "test -v"])
def test_no_single_trick_gets_past_the_rules(bash, start):
    for command in (f"{start} {trick} evil" for trick in (*WORDS, *TRICKS, *JOINTS)):
        assert not ShellCommand(command).is_allowed_by(ALLOWED) or bash(command) <= {"good add"}, command


@settings(max_examples=EXAMPLES)
@given(commands)
@example("good 'an argument of two lines\nevil'")
def test_a_denied_program_runs_only_in_a_command_that_is_denied_or_opaque(bash, command):
    subject = ShellCommand(command)
    if not subject.opaque and not subject.is_denied_by("evil *"):
        assert not any(line.startswith("evil") for line in bash(command))


@given(st.text("ab *?[]\\()\n", min_size=1), st.text("ab *?[]\\()\n"))
def test_a_saved_rule_matches_its_own_text_alone(text, other):
    pattern = Rule.parse(str(Rule("tool", exactly(text)))).pattern
    assert matches(text, pattern)
    assert matches(other, pattern) == (other == text)


@pytest.mark.parametrize(
    "command", ["good add", "good  add 'a b' *.py", "cd src && good add . | echo\necho done;", "printf '%s' a"]
)
def test_a_command_is_covered_when_every_part_is(command):
    assert ShellCommand(command).is_allowed_by(ALLOWED)
    assert not ShellCommand(f"{command.rstrip(';')}; good push").is_allowed_by(ALLOWED)


def test_a_pattern_for_a_folder_of_programs_does_not_reach_out_of_it():
    assert not ShellCommand("./scripts/../../evil").is_allowed_by(["./scripts/*"])


@pytest.mark.parametrize(
    "command",
    [
        *("rm x", "ls; rm x", "/bin/rm x", "'r'm x", "r\\\nm x", "A=1 rm x", "sudo -u me rm x", "echo $(rm x)"),
        *("bash -c 'ls;rm x'", "find . | xargs rm", "if true; then rm x; fi", "RM  x", "env /bin/rm x > out"),
    ],
)
def test_a_deny_rule_sees_through_common_disguises(command):
    assert ShellCommand(command).is_denied_by("rm *")


@pytest.mark.parametrize("command", ["git rm x", "echo 'a; rm x'", "rmdir x"])
def test_a_deny_rule_leaves_other_programs_alone(command):
    assert not ShellCommand(command).is_denied_by("rm *")


def test_a_command_is_parsed_once_for_all_deny_rules(monkeypatch):
    parsed, real = [], shell_syntax.suspects_in
    monkeypatch.setattr(shell_syntax, "suspects_in", lambda text: parsed.append(text) or real(text))
    command = ShellCommand("sudo git -C . push")
    assert [command.denied_by(Rule("bash", f"git {verb}")) for verb in ("rm", "pull", "push")] == [False, False, True]
    assert len(parsed) == 1
