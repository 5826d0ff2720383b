import pytest


@pytest.mark.parametrize("limit, found", [(-1, 0), (1, 1), (1 << 63, 1)])
def test_a_listing_takes_any_limit(home, limit, found):
    home.run("Hello.")
    harness = home.harness
    harness.wiki.save("library/tea", "Green.")
    listings = harness.history.list, harness.sessions.list, harness.sessions.search, harness.wiki.log
    assert [len(listing(limit=limit)) for listing in listings] == [found] * len(listings)
