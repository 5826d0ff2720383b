"""The plan that the agent presents, and the person's choice of how to go on."""

from harness_core.agent.questions import Questions
from harness_core.agent.request import Mode
from harness_core.agent.turn import Turn
from harness_core.features.modes.methods import ModesMethods
from harness_core.features.modes.state import Modes
from hookspecs import Question, ToolError

_GOING_ON: dict[str, Mode] = {"Carry it out in auto mode": "auto", "Carry it out, and ask me at each step": "ask"}
_CHANGE, _STOP = "Change the plan", "Stop here"
_NOT_APPROVED = "The person has not approved the plan, and the mode is still plan."


def present(turn: Turn, plan: str, modes: Modes, methods: ModesMethods, questions: Questions) -> str:
    """Put a plan to the person, and return what the model is told of their choice."""

    def ask(question: Question) -> str | None:
        return questions.ask(turn.context, turn.plugins.hooks, question.replace(source="modes"))

    if modes.of(turn.session.id) != "plan":
        raise ToolError("The mode is no longer plan, so go on with the work.")
    if not plan.strip():
        raise ToolError("The plan is empty.")
    offered = {view.name for view in methods.list() if view.obstacle is None}
    options = (*(label for label, mode in _GOING_ON.items() if mode in offered), _CHANGE, _STOP)
    shown = turn.context.redactor.text(plan)
    choice = ask(Question("", "select", "How should it go on with this plan?", shown, options))
    if choice in _GOING_ON:
        modes.switch(turn.session.id, mode := _GOING_ON[choice])
        return f"The person approved the plan, and the mode is now {mode}. Carry it out."
    if choice == _CHANGE and (wish := ask(Question("", "input", "What should change?"))):
        return f"{_NOT_APPROVED} Present it again, with this taken in: {wish}"
    return f"{_NOT_APPROVED} End your turn, without repeating the plan."
