"""A support desk: customers chat with an agent, and its refunds wait for the staff."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from fastapi import BackgroundTasks, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field
from shop import Order, Shop, User

from harness_core import AsyncHarness, Caller, HarnessError
from harness_core.errors import Conflict
from hookspecs import Context, ToolError

OrderNumber = Annotated[int, Field(gt=0, lt=10**9)]
STATUS = {"invalid": 400, "refused": 404, "not_found": 404, "conflict": 409}

log = logging.getLogger("desk")
shop = Shop()
harness = AsyncHarness(product_name="the tea shop's support desk")


def lookup_order(number: OrderNumber, ctx: Context[Shop]) -> Order:
    """Find one of the customer's orders."""
    if order := ctx.deps.order(ctx.caller.user_id, number):  # whose it is never comes from the model
        return order
    raise ToolError(f"The customer has no order {number}.")


def refund(number: OrderNumber, ctx: Context[Shop]) -> str:
    """Pay an order back in full, once the staff have approved."""
    if not ctx.deps.refund(lookup_order(number, ctx).number):
        raise ToolError(f"Order {number} was already refunded.")
    return f"Order {number} is refunded."


async def resume_answered() -> None:
    """Go on with each turn that has all its answers. Any number of processes may do this at once."""
    answered = {question.session_id for question in await harness.questions.list(answered=True)}
    for session_id in answered:
        try:
            if not await harness.questions.list(session_id):
                await harness.sessions.run(session_id=session_id, resume=True, deps=shop)
        except Conflict:
            pass  # another process has the session
        except HarnessError:
            log.exception("The session %s could not be resumed", session_id)


async def keep_resuming() -> None:
    """A process may die between an answer and its turn."""
    while True:
        await resume_answered()
        await asyncio.sleep(10)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with harness:
        harness.sessions.provide(lambda session: [lookup_order, refund])
        resuming = asyncio.create_task(keep_resuming())
        yield
        resuming.cancel()


app = FastAPI(lifespan=lifespan)


@app.exception_handler(HarnessError)
def on_error(request: Request, error: HarnessError) -> JSONResponse:
    """A customer gets only the kind, since the text is written for whoever runs the server."""
    log.warning("%s: %s", request.url.path, error)
    return JSONResponse({"error": error.code}, STATUS.get(error.code, 500))


def logged_in(login: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> User:
    if user := shop.user(login.credentials):
        return user
    raise HTTPException(401)


def staff(user: Annotated[User, Depends(logged_in)]) -> None:
    if not user.is_staff:
        raise HTTPException(403)


class Message(BaseModel):
    text: Annotated[str, Field(max_length=10_000)]
    session_id: Annotated[str | None, Field(max_length=64)] = None


class Decision(BaseModel):
    answer: Literal["once", "no"]
    reason: str | None = None


@app.post("/chat")
async def chat(message: Message, user: Annotated[User, Depends(logged_in)]) -> StreamingResponse:
    """The answer as lines of JSON: pieces of `text`, and last the `status` and the `session_id` to go on with."""
    stream = harness.sessions.stream(
        message.text,
        session_id=message.session_id,
        caller=Caller(agent_id="support", user_id=user.id),
        tools=["lookup_order", "refund"],
        gated=["refund"],
        defer=True,
        deps=shop,
    )
    events = aiter(stream)
    await anext(events)  # a turn that cannot start raises here, while the status code can still say so

    async def lines() -> AsyncIterator[str]:
        async with stream:
            async for event in events:
                if event.type == "message.delta":
                    yield json.dumps({"text": event.data["text"]}) + "\n"
        yield json.dumps({"status": stream.result.status, "session_id": stream.result.session_id}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@app.get("/chat/{session_id}")
async def transcript(session_id: str, user: Annotated[User, Depends(logged_in)]) -> list[dict[str, str]]:
    parts = (await harness.transcripts.get(session_id, user_id=user.id)).parts
    return [{"role": part.role, "text": part.content} for part in parts if part.type == "text"]


@app.get("/approvals", dependencies=[Depends(staff)])
async def approvals() -> list[dict[str, object]]:
    calls = ((question.id, question.call) for question in await harness.questions.list())
    return [{"id": id, "user": call.caller.user_id, "tool": call.tool, "args": call.args} for id, call in calls if call]


@app.post("/approvals/{id}", dependencies=[Depends(staff)], status_code=202)
async def decide(id: str, decision: Decision, later: BackgroundTasks) -> None:
    await harness.questions.answer(id, decision.answer, reason=decision.reason)
    later.add_task(resume_answered)
