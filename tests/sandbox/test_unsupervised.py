from harness_core.sandbox.unsupervised import ProtectedFiles
from harness_core.worker.confine.bounds import Bounds


def test_changes_to_protected_files_and_planted_hooks_are_undone(tmp_path):
    work = tmp_path.resolve() / "work"
    (settings := work / ".claude/skills").mkdir(parents=True)
    (work / ".claude/link").symlink_to("skills")
    before = ProtectedFiles(Bounds(write=(str(work),), frozen=(f"{work}/.claude",)), mounted=False)
    settings.rmdir()
    (work / ".claude/link").unlink()
    (hooks := work / ".git/hooks").mkdir(parents=True)
    (hooks / "pre-commit").write_text("true")
    (hooks / "pre-push").symlink_to("/bin/true")
    (hooks / "update.sample").touch()
    (work / ".git/config").write_text("[core]\n\tbare = false\n")

    assert len(before.restore(str(tmp_path / "aside"))) == 4
    assert (work / ".claude/link").resolve() == settings and settings.is_dir()
    assert [hook.name for hook in hooks.iterdir()] == ["update.sample"] and (work / ".git/config").exists()
