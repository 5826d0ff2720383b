from hypothesis import given, settings
from hypothesis import strategies as st

from harness_core.storage.globs import IgnoreFile, spec_of

# Not `[!a]`, which pathspec lets match a slash, and git does not.
PIECES = ["a", "b", ".", "*", "*", "**", "/", "/", "?", "[ab]", "!", " ", "\\ ", "\\", "#", "*a*b*a*"]
lines = st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join), max_size=4)
names = st.sampled_from(["a", "b", "ab", "aba", "a.b", ".a", "a ", "!a"])
paths = st.builds(
    lambda names, end: "/".join(names) + end, st.lists(names, min_size=1, max_size=3), st.sampled_from(["", "/"])
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(lines, st.lists(paths, min_size=5))
def test_an_ignore_file_says_what_pathspec_says(lines, paths):
    file, spec = IgnoreFile(lines), spec_of(lines, strict=False)
    assert [file.ignores(path) for path in paths] == [spec.check_file(path).include for path in paths]
