"""What a service's complaint, and its word for the end of a reply, are taken to mean."""

import json

import pytest

from fault_server import status, stream
from harness_core.cancel import CancelToken
from plugins_builtin.models import failures
from wire_formats import Responses, Said

DONE = Said("Done.")
CODE = 'if (!ok) throw new Error("Invalid API key: rate limit, context length or credit balance. Try again in 99s")'


def error(message, **more):
    return {"error": {"message": message, **more}}


def upstream(body, code=400):
    return error("Provider returned error", code=code, metadata={"raw": json.dumps(body), "provider_name": "Some"})


def judged(code, body):
    return failures.refusal(code, {}, json.dumps(body).encode())


@pytest.mark.parametrize(
    "message",
    [
        "prompt is too long: 213462 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000",
        "Input is too long for requested model.",
        "Your input exceeds the context window of this model.",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        "Please reduce the length of the messages or completion.",
        "prompt token count of 9 exceeds the limit of 8",
        "the request exceeds the available context size, try increasing it",
        "The number of tokens to keep from the initial prompt is greater than the context length",
        "Your request exceeded model token limit: 262144",
        "Prompt contains 40000 tokens and 0 draft tokens, too large for model with 32768 maximum context length",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.",
        "Current length is 9000 while limit is 8192",
        "prompt tokens (9) exceed model maximum (8)",
        "The decoder prompt (length 9) is longer than the maximum model length of 8.",
        "Range of input length should be [1, 30720]",
        "Prompt has too many tokens",
        "Token limit exceeded",
        "Error code: 400 - {'error': {'message': 'prompt is too long: 9 > 8'}}",
        "The prompt is too long: 9, model maximum context length: 8",
        'litellm.BadRequestError: AnthropicException - {"error": {"message": "prompt is too long: 9 > 8"}} Retried: 1',
    ],
)
def test_each_services_overflow_is_recognised(message):
    assert [judged(400, body).kind for body in (error(message), upstream(error(message)))] == ["overflow"] * 2


def test_a_request_above_the_tokens_of_a_minute_is_too_long_and_a_throttle_is_not():
    assert judged(429, error("Request too large for gpt-4o on tokens per min (TPM): Limit 30000")).kind == "overflow"
    assert judged(429, {"message": "Too many tokens, please wait before trying again."}).kind == "limit"


@pytest.mark.parametrize(
    "body",
    [
        error("Failed to generate JSON.", code="json_validate_failed", failed_generation=CODE),
        error("Flagged.", metadata={"flagged_input": CODE, "reasons": ["x"]}),
        error(f"Could not use the text '{CODE}'"),
        error(f"Could not use: raw={CODE}"),
        error("Could not use this:\nInvalid API key"),
        {"detail": [{"type": "extra_forbidden", "loc": ["body", "x"], "msg": "Extra inputs", "input": CODE}]},
        upstream(error("Bad.", failed_generation=CODE)),
    ],
)
def test_what_a_complaint_quotes_is_not_judged(body):
    assert (judged(400, body).kind, judged(400, body).retry_after) == ("other", None)


@pytest.mark.parametrize(
    "body",
    [
        [error("API key not valid. Please pass a valid API key.", status="INVALID_ARGUMENT")],
        {"code": "Client specified an invalid argument", "error": "Incorrect API key provided: xa***."},
        {"message": "The security token included in the request is invalid."},
    ],
)
def test_a_rejected_key_is_recognised_without_a_401(body):
    assert judged(400, body).kind == "auth"


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        (error("Rate limit reached. Please try again in 11.0s. Visit the site."), 11),
        (error("Please try again in 1m2.5s."), 62.5),
        (error("Please try again in 250ms."), 0.25),
        (error("Please wait 23 seconds before retrying."), 23),
        (error("Please retry after 6 seconds."), 6),
        ([error("Quota.", details=[{"@type": "google.rpc.QuotaFailure"}, {"retryDelay": "34s"}])], 34),
        (upstream(error("Please retry in 20.5s."), 429), 20.5),
        (error("Slow down.", metadata={"retry_after_seconds": 9}), 9),
    ],
)
def test_a_wait_in_the_body_or_the_stream_is_kept(play, monkeypatch, body, seconds):
    waits = []
    monkeypatch.setattr(CancelToken, "sleep", lambda _, seconds: waits.append(seconds))
    event = body[0] if isinstance(body, list) else body
    assert play(status(429, body), stream([event]), DONE).answer == "Done."
    assert waits == [seconds, seconds]


def test_openrouters_real_error_is_shown(play):
    run = play(status(400, upstream(error("temperature: must be at most 1"))))
    assert run.error.endswith("Provider returned error: temperature: must be at most 1")


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.42}}, 0.42),
        ({"cost": 0.02, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.4}}, 0.42),
        ({"cost": 0.42, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.42}}, 0.42),
        ({"cost": 0, "is_byok": True}, None),
    ],
)
def test_a_request_on_ones_own_upstream_key_costs_what_the_upstream_bills(play, usage, cost):
    run = play(stream([{"choices": [{"delta": {"content": "Yes."}}], "usage": usage}, "[DONE]"]))
    assert run.usage.cost == pytest.approx(cost)


def test_a_web_page_is_cut_down_to_its_words():
    page = b"<!DOCTYPE html><head><style>a { b: c }</style></head><body>\n<h1>Bad gateway</h1><p>nginx</p></body>"
    assert str(failures.refusal(502, {}, page)) == "The server answered 502: Bad gateway nginx"


@pytest.mark.parametrize(("code", "hint"), [(503, "false"), (400, "true")])
def test_a_service_may_ask_for_another_try_but_cannot_rule_out_a_fallback(code, hint):
    assert failures.refusal(code, {"x-should-retry": hint}, b"No.").kind == "unavailable"


@pytest.mark.parametrize("code", ["image_too_large", "invalid_base64_image", "data_residency_mismatch"])
def test_a_failed_response_that_would_fail_again_is_not_tried_again(code):
    assert failures.in_stream({"code": code, "message": "No."}).kind == "other"


def test_anthropics_reason_for_a_refusal_is_told(play):
    delta = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": "It looks like malware."}}
    run = play(stream([{"type": "message_delta", "delta": delta}]), model="anthropic:scripted")
    assert "(It looks like malware.)" in run.error


def test_the_messages_of_one_response_are_kept_apart(faults, play):
    [comment], [answer] = (Responses.whole(Said(text))["output"] for text in ("Looking.", "Found."))
    items = [comment | {"phase": "commentary"}, answer]
    events = [{"type": "response.output_item.done", "item": item} for item in items]
    events.insert(1, {"type": "response.output_text.delta", "delta": "Found."})
    run = play(stream([*events, {"type": "response.completed"}]), model="openai:scripted", session_id="s")
    assert run.answer == "Looking.\n\nFound."
    play(DONE, session_id="s")
    sent = [(item["phase"], item["content"].strip()) for item in faults.seen[-1].body["input"] if "phase" in item]
    assert sent == [("commentary", "Looking."), ("final_answer", "Found.")]
