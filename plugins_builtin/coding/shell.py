"""`bash`, and the commands that it leaves running in the background."""

from typing import Annotated

from msgspec import Meta

from hookspecs import Host, ToolError, ToolResult
from hookspecs.host import Process
from plugins_builtin.coding.output import rendered

_INTERRUPTED = "It did not finish. The turn was interrupted and the command killed, so its work may be half done"


def bash(
    host: Host,
    command: str,
    timeout: Annotated[float, Meta(gt=0, le=86_400), "Seconds before it is killed"] = 120,
    background: Annotated[bool, "Leave it running, and follow it with bash_job"] = False,
    needs: Annotated[tuple[str, ...], "More than the sandbox gives: read(PATH), write(PATH), network(HOST)"] = (),
    unconfined: Annotated[bool, "Only for what needs cannot give, such as sudo and Docker. Always asks"] = False,
) -> ToolResult:
    """Run a shell command in the working folder. It has no standard input, and each call starts a new shell."""
    process = host.shell(command, confined=not unconfined, needs=needs)
    if background:
        jobs = host.memo.setdefault("jobs", [])
        jobs.append(process)
        return ToolResult(f"Started job {len(jobs)}.")
    with host.until_interrupt(process.kill) as interrupted:
        status = process.wait(timeout)
    if interrupted.is_set():
        return _outcome(process, _INTERRUPTED, is_error=True)
    if status is None:
        process.kill()
        process.wait(1)
        return _outcome(process, f"Timed out after {timeout:g} s and was killed", is_error=True)
    return _outcome(process, f"Exit status {status}" if status else None, is_error=status != 0)


def bash_job(
    host: Host,
    job: int,
    wait: Annotated[float, Meta(ge=0, le=600), "Seconds to wait for it to end"] = 0,
    kill: bool = False,
) -> ToolResult:
    """Get the new output of a background command, or kill it."""
    jobs: list[Process] = host.memo.get("jobs", [])
    if not 1 <= job <= len(jobs):
        raise ToolError(f"There is no job {job}. Jobs end when their session is closed.")
    process = jobs[job - 1]
    if kill:
        process.kill()
    with host.until_interrupt(process.kill) as interrupted:
        status = process.wait(1 if kill else wait)
    if interrupted.is_set():
        return _outcome(process, _INTERRUPTED, is_error=True)
    return _outcome(process, "Still running" if status is None else f"Exit status {status}", is_error=False)


def _outcome(process: Process, note: str | None, *, is_error: bool) -> ToolResult:
    output = rendered(process.read())
    if refusals := process.refusals():
        output = f"{output.rstrip()}\n{refusals}".lstrip("\n")
    return ToolResult(f"{output}\n[{note}]".lstrip("\n") if note else output or "[No output]", is_error=is_error)
