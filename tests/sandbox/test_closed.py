from harness_core.agent.tools.deny_rules import DenyRules
from harness_core.agent.tools.rules import Rule
from harness_core.sandbox.closed import ClosedPaths


def test_a_rule_closes_its_files_in_every_folder(tmp_path):
    files = [tmp_path / folder / "a.pack" for folder in (".git/objects/pack", "node_modules/x", "src")]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()
    rules = DenyRules([Rule.parse("Read(*.pack)")], str(tmp_path), None)
    hidden, frozen = ClosedPaths().find(rules, [str(tmp_path)])
    assert hidden == frozen == tuple(map(str, files))
