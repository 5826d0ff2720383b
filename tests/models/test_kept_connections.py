import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from fault_server import status
from harness_core.testing.script import call
from plugins_builtin.models.transport import exchange


def test_a_kept_connection_that_the_server_closes_costs_no_retry(home):
    class OncePerConnection(home.server.RequestHandlerClass):
        served = False

        def do_POST(self):
            if self.served:
                self.rfile.read(int(self.headers["Content-Length"]))
                self.close_connection = True
            else:
                self.served = True
                super().do_POST()

    home.server.RequestHandlerClass = OncePerConnection
    assert home.run(call("ls"), call("ls"), "Done.").answer == "Done."
    assert not [event for event in home.events if event.type == "model.retry"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_opens_a_connection_of_its_own(faults):
    host = SimpleNamespace(memo={}, on_interrupt=lambda callback: nullcontext())

    def ask():
        with exchange(host, f"{faults.url}/chat/completions", {}, [b"{}"], 20) as reply:
            return b"".join(reply.blocks())

    faults.play(status(200))
    ask()
    if (child := os.fork()) == 0:
        try:
            ask()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    ask()
    before, in_child, after = (seen.port for seen in faults.seen)
    assert before == after != in_child
