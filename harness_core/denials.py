"""What deny rules close, as the code that opens files and addresses sees it."""

from harness_core.network import Destination
from hookspecs import ToolError


class Denials:
    """Each question is answered with the rule that forbids it, or None. This one, for outside a turn, has no rules."""

    @property
    def closes_paths(self) -> bool:
        """Whether `reading` can ever name a rule."""
        return False

    @property
    def path_rules(self) -> dict[str, str]:
        """The rules that `writing` can name, each with its pattern."""
        return {}

    def reading(self, path: str) -> str | None:
        """`path` is absolute, and no link in it is followed. A folder's ends in a slash."""
        return None

    def writing(self, path: str) -> str | None:
        return None

    def reaches_into(self, folder: str) -> bool:
        """Whether `writing` can name a rule for anything below a folder."""
        return False

    def fetching(self, url: str) -> str | None:
        return None

    def connecting(self, destination: Destination) -> str | None:
        return None

    def check_url(self, url: str) -> None:
        """Raise `ToolError` if a request may not go there."""
        if rule := self.fetching(url):
            raise ToolError(f"The rule {rule} denies the address that it leads to.")
