"""A list of steps that the model keeps for long work, and that the person sees."""

from typing import Annotated, Literal

import msgspec

from hookspecs import Context, RegisterTool, hookimpl

_HEADING = "[Your task list]"
_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


class Task(msgspec.Struct, forbid_unknown_fields=True):
    text: Annotated[str, msgspec.Meta(min_length=1, max_length=500)]
    status: Literal["pending", "in_progress", "completed"] = "pending"


def update_tasks(ctx: Context, tasks: Annotated[list[Task], msgspec.Meta(max_length=50)]) -> str:
    """Replace your task list, which the person sees. Keep one for work of many steps, and update it as each ends."""
    lines = [f"{_MARKS[task.status]} {' '.join(task.text.split())}" for task in tasks]
    ctx.set_widget(lines if any(task.status != "completed" for task in tasks) else None)
    return "\n".join([_HEADING, *(lines or ["It is empty."])])


@hookimpl
def register_tools(register: RegisterTool) -> None:
    register(update_tasks, keep=_HEADING)
