import gzip
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harness_core import Attachment, AttachmentRules, network
from harness_core.features.attachments.delivery import safe_name, safe_type
from harness_core.ports.secrets import SecretStore
from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import call


class Files(QuietHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        port = self.server.server_address[1]
        status, headers, body = {
            "/a%20b.csv?token=hush": (200, {"Content-Type": "Text/CSV; charset=utf-8"}, b"1,2"),
            "/here": (302, {"Location": "/a%20b.csv?token=hush"}, b""),
            "/elsewhere": (302, {"Location": f"http://localhost:{port}/private"}, b""),
            "/bomb": (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(1 << 20))),
            "/short": (200, {"Content-Length": "100"}, b"half"),
            "/slow": (200, {"Content-Length": "100"}, b""),
        }.get(self.path, (404, {}, b"no"))
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        if self.path == "/slow":
            self.rfile.read()


@pytest.fixture
def site():
    with LoopbackServer(Files) as server:
        server.asked, server.url = [], server.origin
        yield server


def saved(folder):
    return {path.name.split("-", 2)[2]: path.read_bytes() for path in folder.glob("attachments/*")}


def failures(home):
    return {event.data["name"]: event.data["message"] for event in home.events if event.type == "attachment.failed"}


def test_the_command_copies_paths_and_urls_and_tells_of_each(home, site):
    (home.folder / "crash.log").write_text("boom")
    names = ["../crash.log", "missing.txt", f"{site.url}/a%20b.csv?token=hush"]
    done = home.cli("run", "look", *(word for name in names for word in ("--attach", name)))
    assert saved(home.work) == {"crash.log": b"boom", "a_b.csv": b"1,2"}
    assert all(f"- attachments/{path.name} (" in home.sent() for path in home.work.glob("attachments/*"))
    assert "(text/csv, 3 bytes)" in home.sent()
    assert "missing.txt could not be attached" in home.sent() and "missing.txt could not" in done.stderr
    assert "hush" not in home.stored_text()


def test_later_turns_never_overwrite_and_a_retry_changes_nothing(home):
    def turn(run_id, data):
        attachments = [Attachment(data=data, name="a.txt"), Attachment(data=data * 2, name="a.txt")]
        home.run(session_id="s", run_id=run_id, resume=True, attachments=attachments)
        return {path.name: path.read_bytes() for path in home.work.glob("attachments/*")}

    first = turn("one", b"1")
    assert sorted(first.values()) == [b"1", b"11"]
    (home.work / "attachments" / min(first)).unlink()
    assert turn("one", b"1") == first
    assert sorted(turn("two", b"2").values()) == [b"1", b"11", b"2", b"22"]
    assert home.sent().count("Attached to") == 2


def test_json_attachments_reach_a_scratch_workspace(home):
    attachment = {"data": "aGk=", "name": "../../x.txt", "mimeType": "text/plain\nInjected: yes"}
    home.server.script.play(call("grep", pattern="hi"), "Done.")
    home.harness.call("sessions.run", {"prompt": "", "sessionId": "s", "workspace": {}, "attachments": [attachment]})
    assert "x.txt (application/octet-stream, 2 bytes)" in home.sent()
    assert "x.txt" in home.results()[0] and not saved(home.work)


def test_each_failure_fails_only_that_file(home, site):
    home.reopen(attachments=AttachmentRules(max_bytes=1000))
    home.part(SecretStore).set("a/b", "c")
    (home.work / "large").write_bytes(bytes(1001))
    urls = [f"{site.url}/{name}" for name in ("bomb", "short", "gone", "elsewhere", "here")]
    others = ["large", home.state / "secrets", home.folder, "file:///passwd", Attachment(name="nothing")]
    assert home.run(attachments=[*others, *urls]).status == "done"
    assert saved(home.work) == {"here": b"1,2"}
    expected = {"bomb": "larger", "large": "larger", "gone": "404", "short": "broke off"}
    expected |= {"elsewhere": "not a public", "secrets": "private", "passwd": "web address", "nothing": "exactly one"}
    assert {name: why for name, why in expected.items() if why not in failures(home)[name]} == {}
    assert "/private" not in site.asked


def test_a_slow_download_fails_only_that_file(home, site):
    home.reopen(attachments=AttachmentRules(seconds=0.2))
    assert home.run(attachments=[f"{site.url}/slow", Attachment(data=b"1,2", name="here")]).status == "done"
    assert saved(home.work) == {"here": b"1,2"} and "more than 0.2 s" in failures(home)["slow"]


def test_rules_keep_strangers_from_local_files_and_servers(home, site):
    (uploads := home.folder / "uploads").mkdir()
    (uploads / "fine").write_text("fine")
    (home.folder / "other").write_text("other")
    (uploads / "link").symlink_to("../other")
    home.reopen(attachments=AttachmentRules(folders=(str(uploads),), public_only=True))
    home.run(attachments=[uploads / "fine", uploads / "link", uploads / "../other", f"{site.url}/here"])
    assert (saved(home.work), set(failures(home)), site.asked) == ({"fine": b"fine"}, {"link", "other", "here"}, [])


def test_link_local_addresses_are_not_local_ones():
    assert all(map(network.is_local, ["127.0.0.1", "::1", "10.1.2.3", "::ffff:192.168.0.2", "198.18.0.7"]))
    assert not any(map(network.is_local, ["169.254.1.1", "::ffff:169.254.1.1", "fe80::1", "0.0.0.0"]))


def test_a_linked_attachments_folder_is_not_followed(home):
    (outside := home.folder / "outside").mkdir()
    (home.work / "attachments").symlink_to(outside)
    home.run(attachments=[Attachment(data=b"x", name="a")])
    assert "link" in failures(home)["a"] and not any(outside.iterdir())


def test_nothing_is_fetched_for_a_prompt_that_a_guard_refuses(home, site):
    home.plugin("guard", "@hookimpl\ndef user_prompt(prompt):\n    return Deny('no')")
    assert home.run(attachments=[f"{site.url}/here"]).status == "stopped"
    assert site.asked == []


@given(st.text(st.characters()) | st.text("./\\ -é\0\nx", max_size=400))
def test_any_name_becomes_one_safe_segment(text):
    name = safe_name(text)
    assert 0 < len(name.encode()) <= 130 and name.isprintable() and name[0] not in ".-" and ".." not in name
    assert not set(name) & set("/\\ '\"$`;")


def test_names_and_types_keep_what_is_good_in_them():
    assert [safe_name(name) for name in ("C:\\me\\Résumé 2.pdf", "..", "報告.tar.gz")] == [
        "Résumé_2.pdf",
        "attachment",
        "報告.tar.gz",
    ]
    assert safe_name("x" * 300 + ".png").endswith("x.png")
    assert {safe_type(kind) for kind in ("", "text", "a/b/c", "a b/c")} == {"application/octet-stream"}


def test_an_image_is_sent_as_one_unless_a_hook_drops_it(home):
    Image.new("RGB", (4000, 10)).save(path := home.folder / "wide.png")
    (broken := home.folder / "broken.png").write_bytes(path.read_bytes()[:40])
    home.run(attachments=[path, broken], session_id="s")
    [told] = (one for one in home.harness.sessions.get("s").messages if one.text.startswith("Attached"))
    assert len(told.images) == 1 and "not shown" in told.text and "data:image/png" in home.sent()
    home.plugin("blind", "@hookimpl\ndef user_prompt(prompt):\n    return prompt.replace(images=())")
    home.run(attachments=[path])
    assert "wide.png" in home.sent() and "data:image" not in home.sent()


@pytest.mark.parametrize("own", ["notes.txt", ".gitignore"])
def test_git_sees_no_attachment_and_still_sees_the_projects_own_files(home, own):
    subprocess.run(["git", "init", "-q"], check=True)
    (home.work / "attachments").mkdir()
    (home.work / "attachments" / own).write_text("*.o\n")
    for _ in range(2):
        home.run(attachments=[Attachment(data=b"1,2", name="a.csv")])
    assert len(list(home.work.rglob("*a.csv"))) == 2
    assert subprocess.check_output(["git", "status", "--short", "-uall"], text=True) == f"?? attachments/{own}\n"
