"""`harness users`."""

from typing import TYPE_CHECKING, Any

from harness_core.command_kit.derived import MethodGroup
from harness_core.command_kit.output import Output, print_json

if TYPE_CHECKING:
    from harness_core.features.users.methods import ForgottenUser

command = MethodGroup(
    "users",
    "Export or delete the data of an application's user.",
    example=("harness users export alice > alice.json", "harness users forget alice"),
)


@command.method("users.export", json=False, example="harness users export alice > alice.json")
def export(held: dict[str, Any]) -> Output:
    print_json(held)
    return None


@command.method("users.forget", example="harness users forget alice")
def forget(gone: ForgottenUser, user_id: str) -> Output:
    """Delete all that is held of a user, for good."""
    counts = f"Sessions: {len(gone.sessions)}. Runs: {len(gone.runs)}. Facts and blocks: {len(gone.pages)}."
    stays = f" These shared pages stay: {', '.join(gone.kept_pages)}" if gone.kept_pages else ""
    return f"Forgot the user {user_id}. {counts}{stays}"
