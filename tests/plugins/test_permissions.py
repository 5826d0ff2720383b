from hypothesis import given
from hypothesis import strategies as st

from harness_core.plugins.plugin import Permissions, has_lost, union

NAMES = st.lists(st.sampled_from(["a.example", "b.example", "write"]), unique=True).map(tuple)
LEVELS = st.sampled_from([None, "read", "write"])
PERMISSIONS = st.builds(
    Permissions, network=st.booleans() | NAMES, workspace=LEVELS, read=NAMES, env=NAMES, exec=st.booleans()
)


@given(PERMISSIONS, PERMISSIONS)
def test_a_union_loses_nothing_and_adds_nothing(first, second):
    both = union(first, second)
    assert not has_lost(first, both) and not has_lost(second, both)
    assert {*both.each()} == {*union(second, first).each()} <= {*first.each(), *second.each()}
    assert has_lost(both, first) == ({*both.each()} != {*first.each()})
