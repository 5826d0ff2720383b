import sqlite3
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_core import Harness
from harness_core.errors import Conflict, UsageError
from harness_core.search import ranking
from harness_core.search.terms import term_set, terms


def run_of(id, *texts, at="2023-05-08T13:56:00Z", name=None):
    return {"id": id, "startedAt": at, "messages": [{"role": "user", "name": name, "text": text} for text in texts]}


def store(harness, *runs, **more):
    return harness.call("history.import", {"runs": list(runs), **more})


def found(harness, query, **options):
    return [(hit.run_id, hit.index) for hit in harness.history.search(query, **options)]


def test_a_hit_has_its_place_date_and_neighbours(home):
    long = "filler " * 400 + "zebra " + "filler " * 400
    store(home.harness, run_of("Chat/1", "zero", "one", "", long, "four"))
    hit = home.harness.call("history.search", {"query": "zebras", "limit": 1})[0]
    assert (hit["runId"], hit["index"], hit["text"], hit["at"][:10]) == ("Chat/1", 3, long, "2023-05-08")
    assert [(near["index"], near["text"]) for near in hit["neighbours"]] == [(1, "one"), (2, ""), (4, "four")]
    assert "zebra" in hit["passage"] and len(hit["passage"]) <= 1000


TEXTS = {
    "我下个月要搬到北京工作": ["北京", "搬", "什么时候去北京工作"],
    "来週東京タワーに行きます": ["東京タワー", "ﾀﾜｰ"],
    "저는 서울에서 살아요": ["서울"],
    "ฉันชอบกินข้าวผัด": ["ข้าวผัด"],
    "Le café de la Straße à Łódź": ["CAFE", "cafe\u0301", "strasse", "lodz"],
    "Мы говорили о книгах": ["книга"],  # noqa: RUF001
    "ذَهَبْتُ إلى المكتبة": ["مكتبة", "ذهبت"],
    "मुझे किताबें पसंद हैं": ["किताब"],
    "I bought a kayak 🛶": ["buying", "🛶", 'kayak" OR (NEAR', "-kayak*"],
    "We moved from C++ to Kubernetes": ["c++", "kube"],
    "Vitamin C helps": ["vitamin"],
    "To be or not to be": ["not to be"],
}


def test_text_is_found_in_any_script(home):
    store(home.harness, *(run_of(str(n), text) for n, text in enumerate(TEXTS)))
    for text, queries in TEXTS.items():
        for query in queries:
            assert [hit.text for hit in home.harness.history.search(query, 1)] == [text], query


def test_any_text_is_a_valid_query(tmp_path):
    with Harness(tmp_path / "data", tmp_path / "state") as harness:
        store(harness, run_of("a", "AND OR NOT near terms label"))
        harness.memory.save("AND OR NOT near")
        harness.memory.search("near")
        index = (tmp_path / "data/index.sqlite").open()

        @settings(max_examples=60)
        @given(
            st.lists(st.text(st.characters()) | st.sampled_from(['"', "AND", "NEAR(", "*", "terms:", "^", "2023-13"]))
        )
        def search(pieces):
            assert len(harness.history.search(" ".join(pieces))) <= 1 >= len(harness.memory.search("".join(pieces)))

        with index:
            search()
            assert (tmp_path / "data/index.sqlite").samefile(f"/dev/fd/{index.fileno()}"), (
                "a query was taken for damage"
            )


def test_speakers_dates_and_questions_count(home):
    store(
        home.harness,
        run_of("may", "I went hiking", name="Ada"),
        run_of("june", "I went hiking", name="Ada", at="2023-06-01T09:00:00+02:00"),
        run_of("grace", "I went hiking", name="Grace", at="2023-04-01"),
        run_of("pet", "What is your dog called?", "Biscuit, after the snack that he stole on his first day with us."),
    )
    assert found(home.harness, "Ada's hike in May")[0] == found(home.harness, "hike 2023-05-08")[0] == ("may", 0)
    assert found(home.harness, "When did Grace go hiking?")[0] == ("grace", 0)
    assert found(home.harness, "dog") == [("pet", 0), ("pet", 1)]


def exchange(id, prompt, reply):
    return run_of(id) | {"messages": [{"role": "user", "text": prompt}, {"role": "assistant", "text": reply}]}


def test_long_replies_bury_neither_the_person_nor_the_best_reply(home):
    advice = "A cache lowers latency. Measure the latency of the cache before and after. " * 30
    store(home.harness, *(exchange(f"chat-{n}", "Any advice?", advice) for n in range(100)))
    store(home.harness, exchange("mine", "The cache latency is now 250 ms.", "Good."))
    store(home.harness, exchange("theirs", "What else?", f"{advice} Put Valkey in front. {advice}"))
    assert ("mine", 0) in found(home.harness, "cache latency", limit=5)
    assert found(home.harness, "Valkey cache")[0] == ("theirs", 1)


def test_a_question_about_the_agent_finds_its_replies(home):
    store(home.harness, *(exchange(f"asked-{n}", "I need a new kettle and a pan.", "Good.") for n in range(12)))
    store(home.harness, *(exchange(f"told-{n}", "Ideas?", "A steel kettle: that kettle lasts.") for n in range(3)))
    replies = [(f"told-{n}", 1) for n in range(3)]
    assert sorted(found(home.harness, "Which kettle did you suggest?", limit=3)) == replies
    assert len(set(found(home.harness, "Can you find my kettle?", limit=3)).intersection(replies)) == 1


def test_common_words_still_find_the_message_that_has_them_all(home, monkeypatch):
    monkeypatch.setattr(ranking, "_THOROUGH", ranking.Effort(20, 60_000))
    store(home.harness, run_of("both", "red apple", at="2020-01-01"), run_of("many", *["red", "apple"] * 200))
    assert found(home.harness, "red apple")[0] == ("both", 0)


def test_a_turn_is_recalled_once_it_has_ended(home):
    store(home.harness, run_of("private", "heron"), agentId="other")
    assert found(home.harness, "heron", agent_id="me") == []
    run = home.run("A grey one.", prompt="Which egret was it?")
    assert found(home.harness, "grey")[0] == (run.run_id, 1)
    assert "> [0] user: Which egret" in home.cli("history", "search", "egret").stdout


def test_an_import_stores_no_secret_and_can_be_repeated_after_another_is_set(home):
    home.harness.secrets.set("ONE", "first-secret")
    store(home.harness, run := run_of("a", "first-secret and second-secret"))
    assert home.harness.history.show("a").messages[0].text == "[redacted ONE] and second-secret"
    home.harness.secrets.set("TWO", "second-secret")
    assert store(home.harness, run) == {"imported": 0, "skipped": 1}


def test_an_import_is_checked_first_and_can_be_repeated(home):
    assert store(home.harness, run_of("a", "one")) == {"imported": 1, "skipped": 0}
    with pytest.raises(UsageError, match="ISO 8601"):
        store(home.harness, run_of("b", "two"), run_of("c", "three", at="last May"))
    with pytest.raises(Conflict):
        store(home.harness, run_of("b", "two"), run_of("a", "another"))
    assert store(home.harness, run_of("a", "one"), run_of("../b", "two")) == {"imported": 1, "skipped": 1}
    assert {run.id for run in home.harness.history.list()} == {"a", "../b"}


@pytest.mark.parametrize("harm", ["delete", "garbage", "truncate", "drop", "version"])
def test_losing_the_index_loses_nothing(home, harm):
    store(home.harness, run_of("a", "one otter", "two otters"))
    home.harness.memory.save("Otters hold hands.")
    before = home.harness.history.search("otter"), home.harness.memory.search("otter")
    index = home.data / "index.sqlite"
    if harm in ("drop", "version"):
        db = sqlite3.connect(index)
        db.execute("DROP TABLE runs_fts" if harm == "drop" else "PRAGMA user_version = 99")
        db.close()
    elif harm == "delete":
        index.unlink()
    else:
        index.write_bytes(b"junk" * 5000 if harm == "garbage" else index.read_bytes()[:9000])
    assert (home.harness.history.search("otter"), home.harness.memory.search("otter")) == before
    assert all(before)


def test_a_turn_with_no_facts_to_recall_leaves_the_index_alone(home):
    home.harness.memory.set_block("style", "Be brief.")
    home.harness.wiki.save("tea", "A page.")
    code = (
        "import sys, harness_core as h; h.Harness().sessions.run('go'); print({'sqlite3', 'regex'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
    assert not (home.data / "index.sqlite").exists()


def test_one_long_page_does_not_crowd_out_the_rest(home):
    home.harness.wiki.save("long", "kelp kelp kelp\n" * 20_000)
    home.harness.wiki.save("short", "A page that mentions kelp once, " + "among other things, " * 40)
    assert [hit.path for hit in home.harness.wiki.search("kelp")] == ["long.md", "short.md"]


def test_runs_from_several_time_zones_are_listed_in_order(home):
    store(home.harness, run_of("late", "a", at="2024-01-01T23:30-08:00"), run_of("early", "b", at="2024-01-02t03:00z"))
    assert [run.id for run in home.harness.history.list()] == ["late", "early"]


@given(st.text(st.characters() | st.sampled_from("c+# é-1")))
def test_the_set_of_a_texts_terms_is_found_either_way(text):
    assert term_set(text) == set(terms(text))


def test_a_run_that_cannot_be_looked_at_hides_no_other(home):
    store(home.harness, run_of("open", "green tea"))
    (home.data / "runs/closed").symlink_to("closed")
    assert [hit.run_id for hit in home.harness.history.search("tea")] == ["open"]
