import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_core import GitWorkspaces, Repository, Workspace
from harness_core.errors import Interrupted, Refused, UsageError
from harness_core.testing.script import call


def git(folder, *words):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", "-C", str(folder), *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def origin(tmp_path):
    (folder := tmp_path / "shop").mkdir()
    git(folder, "init", "-b", "trunk")
    for name, text in {"a.txt": "one", "gone.txt": "x", ".gitignore": ".env\n"}.items():
        (folder / name).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "one")
    git(folder, "tag", "-a", "v1", "-m", "v1")
    (folder / "a.txt").write_text("two")
    git(folder, "commit", "-am", "two")
    return folder


@pytest.fixture
def backup(tmp_path):
    git(tmp_path, "init", "--bare", "backup.git")
    return tmp_path / "backup.git"


def prepare(provider, origin, ref=None):
    return provider.prepare("s", Workspace((Repository(str(origin), ref),)), lambda message: None)


@pytest.mark.parametrize("name", [".gitignore", ".gitattributes"])
def test_a_pipe_that_git_would_wait_on_fails_the_backup_at_once(tmp_path, origin, backup, name):
    provider = GitWorkspaces(tmp_path / "spaces", backup=backup)
    (folder := prepare(provider, origin) / "inner").mkdir()
    os.mkfifo(folder / name)
    with pytest.raises(Refused, match="is a pipe"):
        provider.preserve_at_turn_end("s")


def test_a_turn_works_in_several_repositories_at_their_refs(home, origin):
    home.reopen(workspaces=GitWorkspaces(home.folder / "spaces"))
    repositories = [{"url": str(origin)}, {"url": str(origin), "ref": "v1", "folder": "old"}]
    home.server.script.play([call("read", path="shop/a.txt"), call("read", path="old/a.txt")], "Done.")
    home.harness.call("sessions.run", {"prompt": "go", "sessionId": "s", "workspace": {"repositories": repositories}})
    assert ["two" in home.results()[0], "one" in home.results()[1]] == [True, True]
    assert (home.folder / "spaces/s").stat().st_mode & 0o777 == 0o700
    assert git(home.folder / "spaces/s/shop", "status", "-sb") == "## trunk...origin/trunk"
    home.reopen(workspaces=GitWorkspaces(home.folder / "spaces"))
    assert not (home.folder / "spaces/s").exists()
    assert "two" in home.result_of(call("read", path="shop/a.txt"), session_id="s")
    assert "cloned again" in home.sent()


@pytest.mark.parametrize(
    "work",
    [
        "echo x > new.txt",
        "echo x > a.txt; git commit -qam local",
        "echo x > .env",
        "echo x > a.txt; git stash -q",
        "echo x > a.txt; git add a.txt; printf two > a.txt",
        "git init -q inner; echo x > inner/file",
        "rm -rf .git",
    ],
)
def test_work_of_any_kind_survives_a_release_unless_it_is_forced(tmp_path, origin, work):
    path = prepare(provider := GitWorkspaces(tmp_path / "spaces"), origin)
    subprocess.run(work.replace("git ", "git -c user.name=t -c user.email=t@t "), shell=True, cwd=path, check=True)
    provider.release("s")
    assert (path / "a.txt").exists()
    provider.release("s", force=True)
    assert not path.exists()


def test_another_machine_restores_the_work_and_is_told_once(tmp_path, origin, backup):
    first, second = (GitWorkspaces(tmp_path / name, backup=backup) for name in "ab")
    path = prepare(first, origin)
    git(path, "switch", "-c", "fix")
    git(path, "commit", "--allow-empty", "-m", "local")
    (path / "new é.txt").write_bytes(b"a\r\n")
    (path / "gone.txt").unlink()
    status = git(path, "status", "-s")
    first.preserve_at_turn_end("s")
    there = prepare(second, origin)
    assert (git(there, "status", "-s"), git(there, "log", "-1", "--format=%D %s")) == (status, "HEAD -> fix local")
    assert (there / "new é.txt").read_bytes() == b"a\r\n"
    assert "restored" in second.take_note("s") and second.take_note("s") is None

    (there / "a.txt").write_text("from the second")
    second.preserve_at_turn_end("s")
    second.release("s")
    assert not there.exists()
    (path / "stale.txt").write_text("from the first")
    with pytest.raises(Refused):
        first.preserve_at_turn_end("s")
    assert (prepare(first, origin) / "a.txt").read_text() == "from the second"
    [kept] = first.folder.rglob("stale.txt")
    assert str(kept.parent) in first.take_note("s")

    first.release("s", force=True)
    assert git(backup, "for-each-ref") == ""
    assert git(origin, "for-each-ref", "--format=%(refname)").split() == ["refs/heads/trunk", "refs/tags/v1"]


def test_work_survives_a_failed_backup(home, origin, backup):
    home.reopen(workspaces=(provider := GitWorkspaces(home.folder / "spaces", backup=backup)))
    home.run(session_id="s", workspace=Workspace((Repository(str(origin)),)))
    backup.rename(away := backup.with_name("away"))
    assert (
        home.run(call("write", path="new.txt", content="x"), "Done.", session_id="s", allow=["write"]).status == "done"
    )
    assert [event.type for event in home.events[-2:]] == ["workspace.failed", "run.ended"]
    home.reopen(workspaces=provider)
    assert (provider.path("s") / "new.txt").exists()
    with pytest.raises(Refused, match="backup cannot be read"):
        prepare(GitWorkspaces(home.folder / "elsewhere", backup=backup), origin)
    away.rename(backup)
    home.run(session_id="s")
    assert (prepare(GitWorkspaces(home.folder / "elsewhere", backup=backup), origin) / "new.txt").exists()


def test_the_settings_of_a_checkout_run_nothing_in_the_host(tmp_path, origin, backup):
    path, ran = prepare(provider := GitWorkspaces(tmp_path / "spaces", backup=backup), origin), tmp_path / "ran"
    for key in ("core.fsmonitor", "filter.x.clean", "uploadpack.packObjectsHook", "core.alternateRefsCommand"):
        git(path, "config", key, f"touch {ran}")
    (path / ".gitattributes").write_text("* filter=x\n")
    provider.preserve_at_turn_end("s")
    provider.release("s")
    assert not ran.exists() and not path.exists()


def test_what_cannot_be_prepared_is_refused_with_the_reason(tmp_path, origin):
    provider = GitWorkspaces(tmp_path / "spaces", allowed=[str(origin)])
    for url in (f"{origin}-other", f"{origin}/../other"):
        with pytest.raises(Refused, match="not among"):
            prepare(provider, url)
    with pytest.raises(Refused, match="nowhere"):
        prepare(provider, origin, "nowhere")
    with pytest.raises(UsageError, match="not the name"):
        prepare(provider, origin, "--help")
    with pytest.raises(UsageError, match="folder"):
        provider.prepare("s", Workspace((Repository(str(origin), folder="../up"),)), print)
    with pytest.raises(UsageError, match="login"):
        Repository("https://me:secret@localhost/shop")
    assert (prepare(provider, origin, git(origin, "rev-parse", "--short", "v1^{}")) / "a.txt").read_text() == "one"
    with pytest.raises(Refused, match="holds"):
        prepare(provider, origin, "trunk")


@pytest.mark.parametrize(
    "work",
    [
        "git switch -q --orphan pages; echo x > new.txt",
        "mkdir d; echo x > d/f; git add d; git commit -qm d; mv d e; ln -s e d",
        "mkdir attachments; echo x > attachments/model.py; git add attachments/model.py; git commit -qm own",
    ],
)
def test_a_checkout_is_restored_as_it_stood(tmp_path, origin, backup, work):
    first, second = (GitWorkspaces(tmp_path / name, backup=backup) for name in "ab")
    path = prepare(first, origin)
    subprocess.run(["sh", "-ec", work.replace("git ", "git -c user.name=t -c user.email=t@t ")], cwd=path, check=True)
    first.preserve_at_turn_end("s")
    assert git(prepare(second, origin), "status", "-sb") == git(path, "status", "-sb")


def test_work_can_start_in_a_repository_with_no_commit(tmp_path, backup):
    git(tmp_path, "init", "--bare", "new.git")
    first, second = (GitWorkspaces(tmp_path / name, backup=backup) for name in "ab")
    (prepare(first, tmp_path / "new.git") / "a.txt").write_text("one")
    first.preserve_at_turn_end("s")
    assert git(prepare(second, tmp_path / "new.git"), "status", "-sb") == "## No commits yet on main\n?? a.txt"


def test_an_ignored_file_that_was_added_by_force_stays_in_the_backup(tmp_path, origin, backup):
    first, second, third = (GitWorkspaces(tmp_path / name, backup=backup) for name in "abc")
    (prepare(first, origin) / ".env").write_text("wanted")
    git(first.path("s"), "add", "-f", ".env")
    first.preserve_at_turn_end("s")
    (prepare(second, origin) / "a.txt").write_text("more work")
    second.preserve_at_turn_end("s")
    assert (prepare(third, origin) / ".env").read_text() == "wanted"


def killed_at(monkeypatch, target, action, *arguments, **options):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(target, lambda *_, **__: sys.exit())
        action(*arguments, **options)


def test_a_push_that_was_never_recorded_leaves_the_ignored_files_in_place(tmp_path, origin, backup, monkeypatch):
    path = prepare(provider := GitWorkspaces(tmp_path / "spaces", backup=backup), origin)
    for name in ("new.txt", ".env"):
        (path / name).write_text("x")
    killed_at(monkeypatch, "os.replace", provider.preserve_at_turn_end, "s")
    assert git(backup, "for-each-ref")
    assert (prepare(provider, origin) / ".env").exists() and provider.take_note("s") is None
    (path / "new.txt").write_text("y")
    provider.preserve_at_turn_end("s")
    assert (prepare(GitWorkspaces(tmp_path / "other", backup=backup), origin) / "new.txt").read_text() == "y"


def test_an_end_that_is_cut_short_leaves_no_half_of_a_checkout(tmp_path, origin, monkeypatch):
    prepare(provider := GitWorkspaces(tmp_path / "spaces"), origin)
    killed_at(monkeypatch, "os.rmdir", provider.release, "s", force=True)
    assert not provider.path("s").exists()
    assert git(prepare(provider, origin), "status", "-s") == ""


def test_an_interrupt_ends_a_clone_from_a_server_that_has_stalled(home):
    home.reopen(workspaces=GitWorkspaces(home.folder / "spaces"))
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        server.settimeout(60)
        workspace = Workspace((Repository(f"git://127.0.0.1:{server.getsockname()[1]}/shop"),))
        turn = pool.submit(home.harness.sessions.run, "go", session_id="s", workspace=workspace)
        with server.accept()[0]:
            home.harness.sessions.interrupt("s")
            assert isinstance(turn.exception(20), Interrupted)
