"""Seatbelt cannot run on Linux, so these read its profile: what the rules say, and in which order."""

import re

from harness_core.worker.confine.bounds import Bounds
from harness_core.worker.confine.seatbelt import profile

BOUNDS = Bounds(
    tmp="/state/tmp",
    read=("/usr",),
    write=('/a "b" \\c',),
    hidden=("/state",),
    frozen=('/a "b" \\c/.git/hooks',),
    network="proxy",
    proxy_port=4000,
    ports=(5432,),
)
_STRING = r'"(?:[^"\\]|\\.)*"'


def test_what_closes_comes_after_what_opens_and_the_sandboxs_own_comes_last():
    text = profile(BOUNDS)
    rules = [
        "(deny default)",
        '(allow file-write*\n  (subpath "/a \\"b\\" \\\\c"))',
        '(deny file-read* file-write*\n  (subpath "/state"))',
        '(deny file-write*\n  (subpath "/a \\"b\\" \\\\c/.git/hooks"))',
        '(literal "/a \\"b\\" \\\\c/.git"))',
        '(allow file-write*\n  (subpath "/state/tmp"))',
    ]
    assert sorted(rules, key=text.index) == rules


def test_a_path_stays_text():
    outside_strings = re.sub(_STRING, "", profile(BOUNDS._replace(write=('/x")) (allow default) (("',))))
    assert "allow default" not in outside_strings and outside_strings.count("(") == outside_strings.count(")")


def test_an_empty_list_opens_nothing():
    assert not re.search(r"\(allow (file-(read|write)\*|process-exec|network-\w+)[ \w*-]*\)", profile(Bounds()))


def test_the_network_is_the_proxy_and_the_named_ports():
    assert re.findall(r'remote (?:tcp|ip) "(.*?)"', profile(BOUNDS)) == ["localhost:4000", "localhost:5432"]
    assert not re.search("remote (tcp|ip)", profile(BOUNDS._replace(network="none")))
