import pytest

from harness_core.testing.script import call


@pytest.fixture
def use(home):
    """What the model is told for one call. Each is a turn of the same session."""
    return lambda name, **args: home.result_of(call(name, **args), allow=["*"], session_id="s")
