"""Logs how long each session was open, to `timesheet.csv` in the plugin's data folder."""

import csv
import time

from hookspecs import AddContext, Context, Session, hookimpl


def minutes(ctx: Context) -> int:
    return round((time.time() - ctx.state.get("opened", time.time())) / 60)


@hookimpl
def session_started(ctx: Context) -> None:
    ctx.state["opened"] = time.time()


@hookimpl
def turn_started(ctx: Context) -> AddContext:
    return AddContext(f"This session has been open for {minutes(ctx)} minutes.")


@hookimpl
def session_ended(session: Session, ctx: Context) -> None:
    with (ctx.data_dir / "timesheet.csv").open("a", newline="") as sheet:
        csv.writer(sheet).writerow([time.strftime("%Y-%m-%d"), session.cwd, minutes(ctx)])
