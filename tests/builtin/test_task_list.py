from harness_core.testing.script import call


def test_the_task_list_stays_in_view_until_it_is_done(home):
    tasks = [{"text": "Read", "status": "completed"}, {"text": "Fix", "status": "in_progress"}, {"text": "Test"}]
    events = []
    home.run(call("update_tasks", tasks=tasks), call("update_tasks", tasks=tasks[:1]), "Done.", on_event=events.append)
    assert home.results() == ["[Your task list]\n[x] Read\n[>] Fix\n[ ] Test", "[Your task list]\n[x] Read"]
    shown = [event.data["lines"] for event in events if event.type == "extension.notice"]
    assert shown == [["[x] Read", "[>] Fix", "[ ] Test"], []]


def test_the_task_list_can_be_switched_off(home):
    home.harness.plugins.detach("tasks")
    home.run("Done.")
    assert "update_tasks" not in home.offered()
