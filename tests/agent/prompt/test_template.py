import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_core.agent.prompt.template import Template
from harness_core.errors import UsageError
from harness_core.plugins.plugin import TemplateDialect

FROM_ZERO = TemplateDialect(0, {"ROOT": "root"})


def expand(body, dialect, places, args, names=()):
    return Template(dialect, places, args, names).expand(body)


@pytest.mark.parametrize(
    ("body", "args", "expected"),
    [
        ("$2 then $1", "a 'b c'", "b c then a"),
        ("<$ARGUMENTS> <$@>", 'it\'s "so"', '<it\'s "so"> <it\'s "so">'),
        ("$1|$2", "don't won't", "don't|won't"),
        ("$ARGUMENTS[1] ${3:-none} ${1:-none}", "a b", "b none a"),
        ("${@:2}|${@:2:1}|${@:9}", "a b c", "b c|b|"),
        ("$1 costs $5, \\$1, $HOME and \\$HOME", "tea", "tea costs $5, $1, $HOME and \\$HOME"),
        ("No place", "a b", "No place\n\na b"),
        ("Fix $ARGUMENTS.", "", "Fix ."),
        ("awk '$1' $@", None, "awk '$1' $@"),
        ("Fix $issue on ${branch}.", "7", "Fix 7 on ."),
    ],
)
def test_arguments_fill_their_places(body, args, expected):
    assert expand(body, TemplateDialect(), {}, args, ["issue", "branch"]) == expected


def test_a_dialect_numbers_arguments_and_names_variables():
    assert expand("$0 $1 ${ROOT}/x ${OTHER}", FROM_ZERO, {"root": "/p"}, "a b") == "a b /p/x ${OTHER}"
    assert expand("${ROOT}", FROM_ZERO, {"root": "/p"}, "a") == "/p\n\na"


@given(st.lists(st.sampled_from(["$0", "$@", "${ROOT}", "\\", "\\1", " ", "'", '"', "x"])).map("".join))
def test_an_argument_stays_text(args):
    assert expand("<$ARGUMENTS>", FROM_ZERO, {"root": "/p"}, args) == f"<{args}>"


def test_a_text_cannot_multiply_its_arguments_without_bound():
    with pytest.raises(UsageError, match="longer than"):
        expand("$@" * 10_000, TemplateDialect(), {}, "x" * 10_000)
