"""A turn with 50 typed tool calls and a typed answer, beside Pydantic AI. Both processes are already running.

Both stream from the same server, check the same Pydantic models, and use the service's own support for the answer.
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from statistics import median

from bench import PEERS, Row
from harness_core.testing.script import call

CALLS = 50
SHOP = """
import sys, time
from typing import Annotated
from pydantic import BaseModel, Field

class Line(BaseModel):
    sku: str = Field(min_length=3)
    count: int = Field(gt=0)

class Quote(BaseModel):
    order: int
    cents: int

class Total(BaseModel):
    cents: int = Field(ge=0)

def quoted(order, line, deps):
    deps.append(order)
    return Quote(order=order, cents=line.count * 250)

def serve(turn):
    for _ in sys.stdin:
        deps, started = [], time.perf_counter()
        output = turn(deps)
        print(time.perf_counter() - started, len(deps), repr(output), flush=True)
"""
OURS = '''
from harness_core import Harness

def quote(order: Annotated[int, Field(gt=0)], line: Line, ctx) -> Quote:
    """Price a line of an order."""
    return quoted(order, line, ctx.deps)

with Harness() as harness:
    harness.sessions.provide(lambda session: [quote])
    serve(lambda deps: harness.sessions.run("go", tools=["quote"], deps=deps, output=Total).output)
'''
THEIRS = '''
from pydantic_ai import Agent, NativeOutput, RunContext, UsageLimits

agent = Agent("openai-chat:mock", deps_type=list, output_type=NativeOutput(Total))

@agent.tool
async def quote(ctx: RunContext[list], order: Annotated[int, Field(gt=0)], line: Line) -> Quote:
    """Price a line of an order."""
    return quoted(order, line, ctx.deps)

async def drain(ctx, events):
    async for _ in events:
        pass

limits = UsageLimits(request_limit=None)
serve(lambda deps: agent.run_sync("go", deps=deps, usage_limits=limits, event_stream_handler=drain).output)
'''


def measure(bench):
    environment = os.environ | bench.harness(bench.home("typed")).environment
    calls = [call("quote", order=n + 1, line={"sku": f"tea-{n}", "count": 2}) for n in range(CALLS)]
    with ExitStack() as exits:
        sides = [
            exits.enter_context(
                subprocess.Popen(
                    [python, "-P", "-c", SHOP + program],
                    cwd=bench.work,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for python, program in ((sys.executable, OURS), (PEERS / "pydantic-ai/bin/python", THEIRS))
        ]
        rounds = [[one_turn(bench, side, calls) for side in sides] for _ in range(8)][1:]
    ours, theirs = map(median, zip(*rounds, strict=True))
    yield Row(f"A typed turn of {CALLS} calls, in a running process", ours, "Pydantic AI", theirs, 0.5)


def one_turn(bench, process, calls):
    bench.server.script.play(*calls, '{"cents": 25000}')
    print(file=process.stdin, flush=True)
    seconds, *outcome = process.stdout.readline().split()
    assert outcome == [str(CALLS), "Total(cents=25000)"], outcome
    return float(seconds)
