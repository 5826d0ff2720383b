"""What every `TranscriptStore` and `ConversationStore` must do, as pytest classes.

Subclass one under a name that starts with `Test`, and give it a `store` fixture. The store need not be empty.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from harness_core.ports.conversations import Checkpoint, ConversationStore
from harness_core.ports.transcripts import Part, PartUpdate, TranscriptStore
from harness_core.storage.names import new_id
from hookspecs import AssistantMessage, Image, Message, Reasoning, ToolCall, ToolMessage, UserMessage
from hookspecs.messages import TurnMark

_AWKWARD = "NUL \0, 'quotes\", \\u0000, %s, \r\n, \u2028 and \U0001f600"
_JSON = {"text": _AWKWARD, "list": [1, 2.5, None, True], "nested": {"": {}}, "large": 2**53 + 1}
_EARLY, _LATE = "2020-01-01T00:00:00.000+00:00", "2021-01-01T00:00:00.000+00:00"
_IMAGES = (Image("aGk=", "image/png"),)
_MESSAGES: list[Message] = [
    UserMessage(_AWKWARD, _IMAGES, "a-plugin", TurnMark("run-1", "agent-1")),
    AssistantMessage(
        _AWKWARD,
        (ToolCall("c1", "read", _JSON), ToolCall("c2", "read", {}, malformed='{"pa')),
        (Reasoning(_AWKWARD, "anthropic", _JSON),),
    ),
    ToolMessage("c1", "read", _AWKWARD, _IMAGES, is_error=True),
    UserMessage("", turn=TurnMark("run-2")),
    AssistantMessage(),
]
_CHECKPOINT = Checkpoint("resp_1", "openai", "account/1", "decision")


class _Contract:
    @pytest.fixture
    def session(self) -> str:
        return f"../A session's {new_id()}"


class TranscriptStoreContract(_Contract):
    def test_an_unknown_session_is_empty(self, store: TranscriptStore, session: str) -> None:
        store.delete_parts(session)
        assert (store.get_parts(session), store.get_delta(session, 0), store.get_max_rev(session)) == ([], [], 0)

    def test_every_field_comes_back(self, store: TranscriptStore, session: str) -> None:
        upserted = store.upsert_parts(session, [PartUpdate("a", "user", "tool", _AWKWARD, "read", _JSON, _EARLY)])
        assert list(upserted.changed) == ["a"]
        assert upserted.max_rev == store.get_max_rev(session) > 0
        assert store.get_parts(session) == [
            Part("a", 1, upserted.max_rev, _EARLY, "user", "tool", _AWKWARD, "read", _JSON)
        ]

    def test_a_new_part_has_defaults_and_a_time(self, store: TranscriptStore, session: str) -> None:
        store.upsert_parts(session, [PartUpdate("a")])
        [part] = store.get_parts(session)
        assert part == Part("a", 1, part.rev, part.created_at)
        assert part.created_at > _LATE

    def test_a_part_grows_in_its_first_place(self, store: TranscriptStore, session: str) -> None:
        store.upsert_parts(session, [PartUpdate(id, content="He", created_at=_EARLY) for id in "ab"])
        store.upsert_parts(session, [PartUpdate("a", content="Hello", created_at=_LATE)])
        found = [(part.id, part.seq, part.content, part.created_at) for part in store.get_parts(session)]
        assert found == [("a", 1, "Hello", _EARLY), ("b", 2, "He", _EARLY)]

    def test_fields_left_out_stay_and_none_clears(self, store: TranscriptStore, session: str) -> None:
        store.upsert_parts(session, [PartUpdate("a", "assistant", "tool", "old", "read", _JSON)])
        [before] = store.get_parts(session)
        rev = store.upsert_parts(session, [PartUpdate("a", content="")]).max_rev
        assert store.get_parts(session) == [before.replace(content="", rev=rev)]
        rev = store.upsert_parts(session, [PartUpdate("a", tool=None, payload=None)]).max_rev
        assert store.get_parts(session) == [before.replace(content="", tool=None, payload=None, rev=rev)]

    def test_a_delta_holds_what_changed_since(self, store: TranscriptStore, session: str) -> None:
        first = store.upsert_parts(session, [PartUpdate(id, content="1") for id in "abc"]).max_rev
        second = store.upsert_parts(session, [PartUpdate("d"), PartUpdate("b", content="2")]).max_rev
        assert second > first
        assert [part.id for part in store.get_delta(session, first)] == ["b", "d"]
        assert store.get_delta(session, second) == []

    def test_an_update_that_changes_nothing_raises_nothing(self, store: TranscriptStore, session: str) -> None:
        rev = store.upsert_parts(session, [PartUpdate("a", content="1", payload=_JSON)]).max_rev
        for batch in ([PartUpdate("a", content="1", payload=_JSON)], [PartUpdate("a")], []):
            upserted = store.upsert_parts(session, batch)
            assert (upserted.max_rev, list(upserted.changed)) == (rev, [])

    def test_one_batch_may_name_a_part_twice(self, store: TranscriptStore, session: str) -> None:
        batch = [PartUpdate("a", "user", content="1"), PartUpdate("a", content="2")]
        assert list(store.upsert_parts(session, batch).changed) == ["a"]
        assert [(part.role, part.content) for part in store.get_parts(session)] == [("user", "2")]

    def test_reads_go_by_time_then_seq(self, store: TranscriptStore, session: str) -> None:
        times = {"late": _LATE, "z": _EARLY, "a": _EARLY}
        store.upsert_parts(session, [PartUpdate(id, created_at=at) for id, at in times.items()])
        assert [part.id for part in store.get_parts(session)] == ["z", "a", "late"]
        assert store.get_delta(session, 0) == store.get_parts(session)

    def test_a_batch_that_fails_leaves_nothing(self, store: TranscriptStore, session: str) -> None:
        store.upsert_parts(session, [PartUpdate("a", content="1")])
        before = store.get_parts(session), store.get_max_rev(session)
        with pytest.raises(Exception):  # noqa: B017
            store.upsert_parts(session, [PartUpdate("a", content="2"), PartUpdate("b", payload=object())])
        assert (store.get_parts(session), store.get_max_rev(session)) == before

    def test_a_payload_is_stored_as_it_was(self, store: TranscriptStore, session: str) -> None:
        payload = {"steps": [1]}
        store.upsert_parts(session, [PartUpdate("a", payload=payload)])
        payload["steps"].append(2)
        assert store.get_parts(session)[0].payload == {"steps": [1]}

    def test_sessions_are_apart(self, store: TranscriptStore, session: str) -> None:
        store.upsert_parts(session, [PartUpdate("a", content="mine")])
        store.upsert_parts(other := session.upper(), [PartUpdate("a", content="theirs")])
        store.delete_parts(session)
        assert (store.get_parts(session), store.get_max_rev(session)) == ([], 0)
        assert [(part.seq, part.content) for part in store.get_parts(other)] == [(1, "theirs")]
        store.upsert_parts(session, [PartUpdate("b")])
        assert [(part.id, part.seq) for part in store.get_parts(session)] == [("b", 1)]

    def test_a_reader_with_a_cursor_misses_nothing_of_many_writers(self, store: TranscriptStore, session: str) -> None:
        seen: dict[str, Part] = {}
        with ThreadPoolExecutor(4) as pool:
            writes = [pool.submit(store.upsert_parts, session, [PartUpdate(str(n))]) for n in range(40)]
            for write in writes:
                write.result()
                cursor = max((part.rev for part in seen.values()), default=0)
                seen |= {part.id: part for part in store.get_delta(session, cursor)}
        assert sorted(part.seq for part in seen.values()) == list(range(1, 41))
        assert len({write.result().max_rev for write in writes}) == 40


class ConversationStoreContract(_Contract):
    def test_an_unknown_session_is_empty(self, store: ConversationStore, session: str) -> None:
        store.forget(session)
        store.append(session, [])
        assert (store.get(session), store.get_checkpoint(session)) == ([], None)

    def test_every_field_comes_back_in_order(self, store: ConversationStore, session: str) -> None:
        store.append(session, _MESSAGES[:2])
        store.append(session, _MESSAGES[2:])
        assert _numbered(store, session) == list(enumerate(_MESSAGES, 1))

    def test_an_append_that_fails_leaves_nothing(self, store: ConversationStore, session: str) -> None:
        with pytest.raises(Exception):  # noqa: B017
            store.append(session, [UserMessage("first"), _unstorable()])
        assert store.get(session) == []

    def test_a_replacement_that_fails_keeps_the_messages(self, store: ConversationStore, session: str) -> None:
        store.append(session, _MESSAGES)
        with pytest.raises(Exception):  # noqa: B017
            store.replace(session, [UserMessage("first"), _unstorable()])
        assert _numbered(store, session) == list(enumerate(_MESSAGES, 1))

    def test_replace_starts_again_and_clears_the_checkpoint(self, store: ConversationStore, session: str) -> None:
        store.append(session, _MESSAGES)
        store.set_checkpoint(session, _CHECKPOINT)
        store.replace(session, [summary := UserMessage("summary")])
        store.append(session, [answer := AssistantMessage("next")])
        assert _numbered(store, session) == [(1, summary), (2, answer)]
        assert store.get_checkpoint(session) is None

    def test_a_checkpoint_is_kept_until_none_clears_it(self, store: ConversationStore, session: str) -> None:
        for checkpoint in (_CHECKPOINT, _CHECKPOINT.replace(owner=None), None):
            store.set_checkpoint(session, checkpoint)
            store.append(session, [UserMessage("more")])
            assert store.get_checkpoint(session) == checkpoint
        assert len(store.get(session)) == 3

    def test_forget_drops_one_session_whole(self, store: ConversationStore, session: str) -> None:
        for id in (session, other := session.upper()):
            store.append(id, _MESSAGES)
            store.set_checkpoint(id, _CHECKPOINT)
        store.forget(session)
        assert (store.get(session), store.get_checkpoint(session)) == ([], None)
        assert (len(store.get(other)), store.get_checkpoint(other)) == (len(_MESSAGES), _CHECKPOINT)

    def test_the_batches_of_many_writers_stay_whole(self, store: ConversationStore, session: str) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: store.append(session, [UserMessage(str(n))] * 2), range(20)))
        stored = store.get(session)
        assert [one.seq for one in stored] == list(range(1, 41))
        texts = [one.message.text for one in stored]
        assert texts[::2] == texts[1::2] and len(set(texts)) == 20


def _numbered(store: ConversationStore, session: str) -> list[tuple[int, Message]]:
    return [(stored.seq, stored.message) for stored in store.get(session)]


def _unstorable() -> Message:
    args: dict[str, Any] = {"not JSON": object()}
    return AssistantMessage(calls=(ToolCall("c", "read", args),))
