"""How much of the evidence for a question `history.search` has among its top ten hits, beside plain BM25.

LoCoMo is by Maharana, Lee, Tulyakov, Bansal, Barbieri and Fang: github.com/snap-research/locomo. BEAM is at
github.com/mohammadtavakoli78/BEAM. Neither's data is part of this project. Pass LoCoMo's file or its folder of ten
conversations, a folder of BEAM's chats, or both:

    python benchmarks/recall.py locomo/data/locomo10.json BEAM/chats/100K

With the `[semantic]` extra installed it measures that too, which takes some minutes.
"""

import json
import os
import re
import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from unittest.mock import patch

from harness_core import Harness

ADVERSARIAL = 5
"""The category of LoCoMo's questions that the conversation does not answer."""


class Question(NamedTuple):
    text: str
    evidence: set[tuple[str, int]]
    """Runs, and places in them."""
    groups: list[str]
    """The rows of the table that it counts in."""


def locomo(path):
    """Each session is a run, of text only. The weights were chosen on the first five conversations."""
    if path.is_file():
        conversations = [one["conversation"] | {"qa": one["qa"]} for one in json.loads(path.read_text())]
    else:
        conversations = [json.loads(file.read_text()) for file in sorted(path.glob("*.json"))]
    for number, conversation in enumerate(conversations):
        runs, questions = [], []
        for key, messages in conversation.items():
            if re.fullmatch(r"session_\d+", key):
                started = datetime.strptime(conversation[f"{key}_date_time"], "%I:%M %p on %d %B, %Y")
                said = [{"role": "user", "name": one["speaker"], "text": one["text"]} for one in messages]
                runs.append({"id": key.removeprefix("session_"), "startedAt": started.isoformat(), "messages": said})
        for item in conversation["qa"]:
            cited = re.findall(r"D:?(\d+):(\d+)", " ".join(item.get("evidence", ())))
            if cited and item["category"] != ADVERSARIAL:
                evidence = {(str(int(run)), int(place) - 1) for run, place in cited}
                groups = ["LoCoMo"] + ["LoCoMo, held out"] * (number >= 5)
                questions.append(Question(item["question"], evidence, groups))
        yield runs, questions


def beam(path):
    """Each batch is a run. The weights were chosen on the chats of `100K` that have odd numbers."""
    for file in sorted(path.glob("*/chat.json")):
        runs, places, roles, questions, day = [], {}, {}, [], "January-01-2024"
        for number, batch in enumerate(json.loads(file.read_text())):
            messages = [message for turn in batch["turns"] for message in turn]
            day = next((one["time_anchor"] for one in messages if one.get("time_anchor")), day)
            places |= {one["id"]: (str(number), place) for place, one in enumerate(messages)}
            roles |= {one["id"]: one["role"] for one in messages}
            said = [{"role": one["role"], "text": one["content"]} for one in messages]
            runs.append(
                {"id": str(number), "startedAt": datetime.strptime(day, "%B-%d-%Y").isoformat(), "messages": said}
            )
        for kind, items in json.loads((file.parent / "probing_questions/probing_questions.json").read_text()).items():
            for item in items:
                if cited := [id for id in flattened(item.get("source_chat_ids")) if id in places]:
                    groups = ["BEAM"] + ["BEAM, held out"] * (int(file.parent.name) % 2 == 0)
                    groups += ["BEAM, updated facts"] * (kind == "knowledge_update")
                    groups += ["BEAM, evidence in replies alone"] * all(roles[id] == "assistant" for id in cited)
                    questions.append(Question(item["question"], {places[id] for id in cited}, groups))
        yield runs, questions


def flattened(value):
    if isinstance(value, dict | list):
        return [id for inner in (value.values() if isinstance(value, dict) else value) for id in flattened(inner)]
    return [value]


def bm25(runs, questions):
    """SQLite's, over whole messages, with the Porter stemmer."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE said USING fts5(text, run UNINDEXED, place UNINDEXED, tokenize=porter)")
        rows = ((one["text"], run["id"], place) for run in runs for place, one in enumerate(run["messages"]))
        db.executemany("INSERT INTO said VALUES (?, ?, ?)", rows)
        for question in questions:
            match = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", question.text))
            yield set(db.execute("SELECT run, place FROM said(?) ORDER BY rank LIMIT 10", [match]))


def semantic(runs, questions):
    """The neighbours that come with a hit do not count."""
    with tempfile.TemporaryDirectory() as home, Harness(f"{home}/data", f"{home}/state") as harness:
        harness.call("history.import", {"runs": runs})
        return [{(hit.run_id, hit.index) for hit in harness.history.search(one.text, 10)} for one in questions]


def no_model(runs, questions):
    with patch.dict(os.environ, HARNESS_SEMANTIC="off"):
        return semantic(runs, questions)


def main(paths):
    searches = {"Plain BM25": bm25, "No model": no_model}
    if find_spec("onnxruntime") and os.environ.get("HARNESS_SEMANTIC") != "off":
        searches["With the extra"] = semantic
    table = {}
    for path in map(Path, paths):
        for runs, questions in (beam if any(path.glob("*/chat.json")) else locomo)(path):
            for question, *found in zip(
                questions, *(search(runs, questions) for search in searches.values()), strict=True
            ):
                for group in question.groups:
                    table.setdefault(group, []).append(
                        [len(question.evidence & one) / len(question.evidence) for one in found]
                    )
    print(f"| | Questions | {' | '.join(searches)} |\n|---|---|{'---|' * len(searches)}")
    for group, shares in sorted(table.items()):
        means = (f"{mean(column):.1%}" for column in zip(*shares, strict=True))
        print(f"| {group} | {len(shares):,} | {' | '.join(means)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
