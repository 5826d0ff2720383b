import subprocess
import sys

import pytest
from genai_prices import Usage as Priced
from genai_prices import calc_price
from genai_prices.data import providers

from fault_server import status, stream
from harness_core.errors import UsageError
from harness_core.models.facts import Prices
from harness_core.ports.presets import PRESETS
from hookspecs import Image, ToolResult, Usage
from wire_formats import Said

DONE = Said("Done.")
PICTURE = Image("aGVsbG8=", "image/png")
BLIND = '[models."openai-chat:scripted"]\nsees_images = false'
LOOK = Said(calls=[("c1", "look", "{}"), ("c2", "ls", "{}")])


@pytest.fixture(autouse=True)
def camera(home):
    def look():
        return ToolResult("A picture.", (PICTURE,))

    home.harness.sessions.provide(lambda session: [look])


@pytest.mark.parametrize("options", [{"images": [PICTURE]}, {"requires_image_input": True}])
@pytest.mark.parametrize("listed", [False, True])
def test_a_blind_model_fails_before_anything_is_sent(home, faults, play, options, listed):
    if listed:
        faults.listing = status(
            200, {"data": [{"id": "scripted", "capabilities": {"image_input": {"supported": False}}}]}
        )
    else:
        home.settings(BLIND)
    with pytest.raises(UsageError, match="cannot see images"):
        play(DONE, **options)
    assert not faults.seen


def test_images_come_as_json_and_bad_ones_are_refused(home, faults):
    image = {"type": "image", "data": PICTURE.data, "mimeType": "image/png"}
    assert home.harness.call("sessions.run", {"prompt": "", "images": [image]})["status"] == "done"
    assert f"data:image/png;base64,{PICTURE.data}" in faults.seen[0].text
    for wrong in ({"data": "not base64"}, {"data": "é"}, {"data": ""}, {"mimeType": "text/plain"}):
        with pytest.raises(UsageError, match=r"mage 1"):
            home.harness.call("sessions.run", {"prompt": "go", "images": [image | wrong]})


def test_a_tools_image_follows_the_results_and_is_an_error_for_a_blind_model(home, faults, play):
    play(LOOK, DONE, session_id="s")
    assert [message["role"] for message in faults.seen[-1].body["messages"][-3:]] == ["tool", "tool", "user"]
    home.settings(BLIND)
    assert play(LOOK, DONE, session_id="s").status == "done"
    assert PICTURE.data not in faults.seen[-1].text and faults.seen[-1].text.count("cannot see images") == 2
    assert [event.data["isError"] for event in home.events if event.type == "tool.finished"] == [0, 0, 1, 0]


def test_an_image_that_the_server_refuses_does_not_end_the_session(faults, play):
    refused = status(400, "Image input is not supported.")
    assert play(LOOK, refused, DONE).status == "done"
    assert "refused the image" in faults.seen[-1].text
    assert play(refused, DONE, images=[PICTURE], session_id="s").status == "failed"
    assert play(refused, DONE, session_id="s").status == "done"


@pytest.mark.parametrize("name", ["anthropic", "openai", "gemini", "xai"])
def test_cached_prices_agree_with_the_library(tmp_path, name):
    preset, prices, compared = PRESETS[name], Prices(tmp_path), 0
    for model in next(provider for provider in providers if provider.id == preset.prices).models[:40]:
        for size in (10_000, 600_000):
            counts = {"input_tokens": size, "output_tokens": 500, "cache_read_tokens": 4000, "cache_write_tokens": 1000}
            if (cost := prices.of(preset.prices, preset.url, model.id).cost(Usage(**counts))) is not None:
                expected = calc_price(Priced(**counts), model.id, provider_id=preset.prices).total_price
                assert cost == pytest.approx(float(expected)), model.id
                compared += 1
    assert compared >= 10


def test_prices_are_imported_only_for_the_first_turn_of_a_published_model(home, faults):
    published = next(provider for provider in providers if provider.id == "anthropic").models[-2].id
    code = "import sys, harness_core as h; r = h.Harness().sessions.run('go', model=sys.argv[1])\n"
    code += "print(r.usage.cost is not None, 'genai_prices' in sys.modules)"
    models = ["openai-chat:scripted", f"anthropic:{published}", f"anthropic:{published}"]
    said = [
        subprocess.run([sys.executable, "-c", code, model], capture_output=True, text=True).stdout for model in models
    ]
    assert said == ["False False\n", "True True\n", "True False\n"]


def test_max_cost_ends_a_run_and_an_unknown_price_counts_as_over_it(home, faults, play):
    home.settings('[models."openai-chat:scripted"]\ninput_price = 1000\noutput_price = 2000\ncache_read_price = 500')
    home.harness.plugins.attach("budget-guard")
    home.harness.plugins.configure("budget-guard", {"max_cost": "0.25"})
    run = play(Said(calls=[("c", "ls", "{}")]))
    assert (run.status, run.usage.requests, run.usage.cost) == ("stopped", 4, pytest.approx(0.4))
    assert "$0.25 is used up" in run.error
    assert "prices in settings.toml" in play(Said(calls=[("c", "ls", "{}")]), model="openai:scripted").error


def test_the_files_of_a_local_model_are_chosen_by_quantisation():
    choose = pytest.importorskip("plugins_builtin.models.local.hub", reason="needs the local extra").choose
    shards = ["Q4_K_M/m-00001-of-00002.gguf", "Q4_K_M/m-00002-of-00002.gguf"]
    names = ["README.md", "m-Q8_0.gguf", "mmproj-F16.gguf", "mmproj-BF16.gguf", *reversed(shards)]
    assert choose(names, "") == (shards, "mmproj-F16.gguf")
    assert (choose(names, "q8_0")[0], choose(names, "F16")[0]) == (["m-Q8_0.gguf"], [])


def test_one_refused_image_costs_no_other_and_is_not_sent_by_a_later_process(home, faults, play):
    bad, good = Image("YmFk", "image/png"), Image("Z29vZA==", "image/png")

    def picky(handler):
        (status(400, "Could not process image.") if f",{bad.data}" in faults.seen[-1].text else stream(DONE))(handler)

    assert play(LOOK, picky, session_id="s").status == "done"
    assert play(picky, images=[bad], session_id="s").status == "failed"
    assert play(picky, images=[good], session_id="s").status == "done"
    home.reopen()
    assert (play(picky, session_id="s").status, len(faults.seen)) == ("done", 1)
    assert PICTURE.data in faults.seen[0].text and good.data in faults.seen[0].text


@pytest.mark.parametrize(
    ("prices", "dollars"),
    [
        ("input_price = 0\noutput_price = 0", 0),
        ("input_price = 1\noutput_price = 0", 60 + 40 / 2),
        ("cache_read_price = 3", 60 * 2.5 + 10 * 10 + 40 * 3),
    ],
)
def test_cached_tokens_follow_the_persons_prices(home, faults, play, prices, dollars):
    home.settings(f'[models."openai-chat:gpt-4o"]\n{prices}')
    assert play(DONE, model="openai-chat:gpt-4o").usage.cost == pytest.approx(dollars / 1e6)
