import subprocess

import pytest

FILES = {
    ".gitignore": ".env\ndata/\n__pycache__/\n.pytest_cache/\n",
    "shop/__init__.py": "",
    "shop/prices.py": "def total(prices):\n    return sum(prices) + 1\n",
    "test_shop.py": "from shop.prices import total\n\n\ndef test_total():\n    assert total([1, 2]) == 3\n",
    "README.md": "# Shop\n",
}


@pytest.fixture
def git(home, monkeypatch):
    """Makes the working folder a repository, with two commits, a side branch and ignored files. It runs git there."""
    (person := home.folder / "person").mkdir()
    (person / ".gitconfig").write_text("[user]\n\tname = Tester\n\temail = tester@example.com\n")
    monkeypatch.setenv("HOME", str(person))

    def git(*words):
        return subprocess.run(["git", *words], cwd=home.work, capture_output=True, text=True, check=True).stdout

    for name, text in (FILES | {".env": "KEY=1\n", "data/orders.csv": "1\n"}).items():
        (home.work / name).parent.mkdir(exist_ok=True)
        (home.work / name).write_text(text)
    git("init", "-q", "-b", "main")
    git("add", "-A")
    git("commit", "-qm", "First")
    git("commit", "-qm", "Second", "--allow-empty")
    git("branch", "side", git("commit-tree", "HEAD^{tree}", "-m", "Aside").strip())
    return git


@pytest.fixture
def attended(home):
    """Runs a turn in which the person gives these answers in order, and then says no. It gives the questions."""

    home.settings("question_timeout = 60")

    def run(*steps, answers=(), **options):
        asked, answers = [], list(answers)

        def listen(event):
            home.events.append(event)
            if event.type == "question.asked":
                asked.append(question := event.body)
                answer = answers.pop(0) if answers else "no"
                home.harness.questions.answer(question.id, answer() if callable(answer) else answer)

        result = home.run(*steps, "Done.", interactive=True, on_event=listen, **options)
        assert result.status == "done", result.error
        return asked

    return run
