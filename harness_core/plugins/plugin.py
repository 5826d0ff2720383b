"""A plugin that was found, and what its files say about it. Every format is read into this, and no code runs."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import asdict

from harness_core.errors import PluginError
from harness_core.network import Destination, HostPattern
from hookspecs.frozen import Frozen

if TYPE_CHECKING:
    from harness_core.storage.frontmatter import Markdown

SettingType = Literal["string", "integer", "number", "boolean", "list", "secret"]
Kind = Literal["tool", "command", "section", "model", "skill", "prompt", "rule", "theme", "agent", "app"]
FindingKind = Literal["hidden-text", "download-and-run", "encoded-command", "credentials", "agent-settings", "binary"]
Layout = Literal[
    "project", "loose", "workspace", "pi-workspace", "claude-workspace", "dependencies", "packages", "pi-packages"
]
"""What a folder is read as. "packages" are the dependencies of a workspace, among which are whole plugins."""
ANY_TOOL = "*"
FEW_FINDINGS = 5
"""How many findings of each kind a `Description` keeps, since every start reads those. A review searches anew."""


class Setting(Frozen, frozen=True, forbid_unknown_fields=True):
    type: SettingType = "string"
    default: Any = None
    description: str = ""
    required: bool = False


type Permission = tuple[str, Any]
"""One thing that is allowed, such as `("read", "~/notes")` or `("exec", True)`."""
WITH_LEVELS = ("workspace", "conversation")


class Permissions(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a plugin may reach. All is off unless it is named."""

    network: bool | tuple[str, ...] = False
    """All of it, or a list of `HOST`, `*.HOST` and `HOST:PORT`."""
    workspace: Literal["read", "write"] | None = None
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    exec: bool = False
    connections: tuple[str, ...] = ()
    model: bool = False
    conversation: Literal["read", "write"] | None = None
    session: bool = False

    def __post_init__(self) -> None:
        if str in map(type, (self.network, self.read, self.write, self.env, self.connections)):
            raise ValueError("network, read, write, env and connections take lists")
        for text in () if isinstance(self.network, bool) else self.network:
            try:
                HostPattern.parse(text)
            except ValueError as error:
                raise ValueError(f"{text[:100]!r} is not a host for network. Write {error}") from None

    @classmethod
    def of(cls, permissions: Iterable[Permission]) -> Permissions:
        """All of these together. Writing takes in reading, and the whole network any host."""
        values: dict[str, Any] = {}
        for name, value in dict.fromkeys(permissions):
            if (held := values.get(name, ())) not in (True, "write"):
                values[name] = value if value is True or name in WITH_LEVELS else (*held, value)
        return cls(**values)

    def each(self) -> list[Permission]:
        held = {name: value for name, value in asdict(self).items() if value}
        lists = {name: value if isinstance(value, tuple | list) else [value] for name, value in held.items()}
        return [(name, value) for name, values in lists.items() for value in values]

    @property
    def hosts(self) -> list[HostPattern]:
        return [] if isinstance(self.network, bool) else list(map(HostPattern.parse, self.network))

    def reaches(self, destination: Destination) -> bool:
        return self.network is True or any(host.allows_socket(destination) for host in self.hosts)


def union(first: Permissions, second: Permissions) -> Permissions:
    return Permissions.of([*first.each(), *second.each()])


def has_lost(before: Permissions, now: Permissions) -> bool:
    return before != now and not {*union(now, before).each()} <= {*now.each()}


class OAuth(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How to log in, for a server that does not register clients by itself."""

    client_id: str | None = None
    client_secret: str | None = None
    private_key: str | None = None
    """PEM, for `private_key_jwt`."""
    algorithm: str = "RS256"
    issuer: str | None = None
    skip_issuer_check: bool = False
    """Accept an authorization server whose metadata names another issuer, which RFC 8414 forbids."""
    client_credentials: bool = False
    """Log in as the client itself, with no browser."""
    client_metadata_url: str | None = None
    redirect_uri: str | None = None
    scopes: tuple[str, ...] | None = None


class McpServer(Frozen, frozen=True, omit_defaults=True):
    """An MCP server: a `command` to start, or a `url`. `plugins.servers.expanded` fills in its variables."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    sse: bool = False
    """Whether the `url` speaks the older transport, not streamable HTTP."""
    literal: bool = False
    """Whether only `${PLUGIN_ROOT}` and `${PLUGIN_DATA}` expand, and only in `args`, `env` and `cwd`."""
    timeout: float | None = None
    """Seconds for one call."""
    oauth: OAuth = OAuth()


class Contribution(Frozen, frozen=True, omit_defaults=True):
    """Something that can be switched alone. `path` is its file, from the plugin's folder, if it is one."""

    kind: Kind
    name: str
    path: str | None = None
    server: McpServer | None = None

    def id(self, plugin_id: str) -> str:
        return f"{plugin_id}:{self.kind}:{self.name}"


class Finding(Frozen, frozen=True):
    """Something in a plugin's files that deserves a look. `text` may quote them. A whole file has no `line`."""

    kind: FindingKind
    path: str
    line: int | None
    text: str


class TemplateDialect(Frozen, frozen=True, omit_defaults=True):
    """How a plugin's skills, prompts and rules are written, where formats differ."""

    first_argument: int = 1
    """The number of the first argument: whether it is `$1` or `$0`."""
    variables: dict[str, Literal["root", "data", "project", "folder", "session"]] = {}
    """What each `${NAME}` stands for: the plugin's folder, its data folder, the project, the file's folder, or the
    session's id."""


CLAUDE_DIALECT = TemplateDialect(
    first_argument=0,
    variables={
        "CLAUDE_PLUGIN_ROOT": "root",
        "CLAUDE_PLUGIN_DATA": "data",
        "CLAUDE_PROJECT_DIR": "project",
        "CLAUDE_SKILL_DIR": "folder",
        "CLAUDE_SESSION_ID": "session",
    },
)

_INERT_IN_SKILLS = "allowed-tools disallowed-tools model effort context agent background paths shell"
_INERT_IN_AGENTS = (
    "model effort maxTurns memory background isolation permissionMode mcpServers initialPrompt omitClaudeMd"
)
_INERT: dict[Kind, str] = {"skill": _INERT_IN_SKILLS, "prompt": _INERT_IN_SKILLS, "agent": _INERT_IN_AGENTS}
_AS_HERE = {"model": "inherit", "shell": "bash", "background": "false"}


def inert_keys(page: Markdown, kind: Kind) -> list[str]:
    """The front-matter keys that other tools obey, and that have no effect here."""
    keys = _INERT.get(kind, "").split()
    return [key for key in keys if page.get(key) and page.get(key) != _AS_HERE.get(key)]


PI_ENTRY = "pi_extensions.bridge:Bridge"
"""The entry of every plugin that is written in JavaScript."""


class Description(Frozen, frozen=True, omit_defaults=True):
    """What a plugin's files say of it, with paths from its folder. `problems` leave the rest of it usable."""

    id: str
    title: str = ""
    version: str = ""
    summary: str = ""
    entries: tuple[str, ...] = ()
    """The objects that carry hooks, each `module` or `module:attribute`."""
    entry_arguments: dict[str, Any] = {}
    """JSON that an entry which is a class is called with."""
    import_paths: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    node_modules: dict[str, str] = {}
    """Its dependencies from npm, each with a range of versions."""
    extends: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()
    """The built-in tools that it may stand in for, which the person is shown. `ANY_TOOL` stands for them all."""
    settings: dict[str, Setting] = {}
    permissions: Permissions = Permissions()
    asks_for_hosts: bool = False
    """Whether its format cannot declare hosts, so that the person is asked about each on first use."""
    contributions: tuple[Contribution, ...] = ()
    dialect: TemplateDialect = TemplateDialect()
    guard: bool = False
    """Whether its manifest shows it to be a guard, before it has ever loaded."""
    cautions: tuple[str, ...] = ()
    """What a person should be told before trusting it."""
    findings: tuple[Finding, ...] = ()
    """The first few of each kind. With any, it needs trust even if it has no code."""
    problems: tuple[str, ...] = ()

    @property
    def rewrites(self) -> bool:
        """Whether it declares that it rewrites the conversation, which makes more of its hooks guards."""
        return self.permissions.conversation == "write"

    @property
    def has_dependencies(self) -> bool:
        return bool(self.dependencies or self.node_modules)

    @property
    def needs_node(self) -> bool:
        return PI_ENTRY in self.entries

    @property
    def has_commands(self) -> bool:
        """Whether it has command hooks or MCP servers."""
        return "handlers" in self.entry_arguments or any(item.server for item in self.contributions)

    @property
    def has_code(self) -> bool:
        return bool(self.entries) or any(contribution.kind == "app" for contribution in self.contributions)


def combined(whole: Description, folder: str, part: Description) -> Description:
    """A plugin with what another, in one of its folders, brings. Python's gets none of its permissions."""
    moved = (item.replace(path=item.path and str(PurePosixPath(folder, item.path))) for item in part.contributions)
    both = whole.replace(
        entries=(*whole.entries, *part.entries),
        import_paths=(*whole.import_paths, *(str(PurePosixPath(folder, path)) for path in part.import_paths)),
        replaces=tuple(sorted({*whole.replaces, *part.replaces})),
        settings=part.settings | whole.settings,
        contributions=(*whole.contributions, *moved),
        guard=whole.guard or part.guard,
        problems=(*whole.problems, *part.problems),
    )
    return _with_extensions(both, whole, folder, part) if part.needs_node else both


def _with_extensions(both: Description, whole: Description, folder: str, part: Description) -> Description:
    """Pi's extensions share one Node process, which needs the permissions of them all."""
    ours, theirs = whole.entry_arguments, part.entry_arguments
    arguments = {
        "extensions": [*ours.get("extensions", ()), *(f"{folder}/{path}" for path in theirs["extensions"])],
        "hooks": None,
        "events": sorted({*ours.get("events", ()), *theirs["events"]}),
        "probes": ours.get("probes", False) or theirs["probes"],
    }
    return both.replace(
        entries=part.entries,
        entry_arguments=arguments,
        import_paths=tuple(dict.fromkeys(both.import_paths)),
        permissions=union(whole.permissions, part.permissions),
        asks_for_hosts=whole.asks_for_hosts or part.asks_for_hosts,
        cautions=tuple(dict.fromkeys((*whole.cautions, *part.cautions))),
    )


def plugin_id(name: str) -> str:
    """The id for a project name. It is safe as a file name and as a word of a command."""
    from packaging.utils import InvalidName, canonicalize_name

    try:
        if len(name) <= 100:
            return canonicalize_name(name, validate=True)
    except InvalidName:
        pass
    raise PluginError(f"{name[:100]!r} is not a valid name: use up to 100 letters, digits, '-', '_' and '.'.")


def fallback_id(name: str) -> str:
    """An id for a plugin whose own name cannot be read."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:100] or "unnamed"


def normalised(name: str) -> str:
    """A project's name as people may type it, such as `No_Force_Push`, in the form that packaging compares."""
    return re.sub(r"[-_.]+", "-", name).lower()


Origin = Literal["builtin", "application", "library", "installed", "folder", "loose", "workspace", "run"]


class Managed(Frozen, frozen=True):
    """What the managed policy says of a plugin. Each `…_by` is the path of a policy file."""

    files: tuple[object, ...] = ()
    """The policy's files as they were when it said so."""
    required_by: str = ""
    trusted_by: str = ""
    pinned_by: dict[str, str] = {}
    """By the name of a setting."""
    refusal: str = ""
    """Why it may not run, and the command that would change that."""
    fix: str = ""


UNMANAGED = Managed()


class Plugin(Frozen, frozen=True):
    """A plugin as it was found: what its files say, where they lie, and their hash."""

    description: Description
    origin: Origin
    path: Path | None = None
    """The folder that is hashed."""
    hash: str | None = None
    files: tuple[str, ...] = ()
    error: str | None = None
    """Why it cannot be used at all."""
    objects: Callable[[], Sequence[object]] | None = None
    """Gives what carries the hooks of a plugin that runs inside the host. Third-party code never has this."""
    required: str | None = None
    """Why it cannot be detached."""
    on_by_default: bool = False
    dependencies: Path | None = None
    """The folder that holds its private dependencies. Their programs are in its `bin/`."""
    unfetched: bool = False
    """It has dependencies that are not on this machine yet."""
    vouched: bool = False
    """It may run with no entry in the trust file: it is a loose file, or named for this run."""
    locked_without_powers: bool = False
    """The lock file that lets it run, a run's or a policy's, records no powers for it, as in format version 1."""
    untrusts: int | None = None
    """How often it had been untrusted when a run named it. Once more, and it is no longer `vouched` for."""
    site: str = ""
    """Tells apart the plugins that share an id: each repository's `workspace`."""
    pinned: dict[str, Any] = {}
    """The settings that a lock file or a policy fixes, whatever the person has chosen. None is the default."""
    managed: Managed = UNMANAGED

    @property
    def id(self) -> str:
        return self.description.id

    @property
    def key(self) -> str:
        """What its trust, grants, switches, settings and data are kept under. It is safe as a file name."""
        return f"{self.id}@{self.site}" if self.site else self.id

    @property
    def cache_key(self) -> str:
        """Its key, except that a folder named for one run displaces nothing of an installed plugin with its id."""
        return f"{self.key}@run" if self.origin == "run" else self.key

    def keyed(self, id: str) -> str:
        """Its id, or a contribution's, as the attachments file has it."""
        return self.key + id.removeprefix(self.id)

    @property
    def third_party(self) -> bool:
        return self.objects is None
