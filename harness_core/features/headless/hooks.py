"""The variables under which a program that would wait for a person goes on, or ends at once and says why."""

from harness_core.host.features import ShellAccess, core_hookimpl

_NO_EDITOR = """sh -c 'echo "$NO_EDITOR_MESSAGE" >&2; exit 1' editor"""
_VARIABLES = {
    # It is not in the command itself, which git quotes back.
    "NO_EDITOR_MESSAGE": "Nobody is here to use an editor. Give the text on the command line (git: -m, -F, --no-edit), "
    "or set GIT_EDITOR=true or GIT_SEQUENCE_EDITOR for the one command.",
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GH_EDITOR", "HGEDITOR"), _NO_EDITOR),
    **dict.fromkeys(("JJ_EDITOR", "SVN_EDITOR", "KUBE_EDITOR", "SUDO_EDITOR", "SYSTEMD_EDITOR"), _NO_EDITOR),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER", "AWS_PAGER", "PSQL_PAGER"), "cat"),
    "VIMINIT": "autocmd VimEnter * cquit",  # vim warns that it has no terminal, and then waits all the same
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",  # an editor's terminal sets one that opens a window
    "GIT_MERGE_AUTOEDIT": "no",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INPUT": "1",
}


class HeadlessHooks:
    @core_hookimpl(trylast=True)
    def shell_access(self) -> ShellAccess:
        return ShellAccess(_VARIABLES)
