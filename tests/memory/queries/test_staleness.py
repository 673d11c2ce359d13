import pytest
from django.utils import timezone

from memory.models import Audience
from memory.queries.audience import OWNER_SCOPE, get_conversation_scope
from memory.queries.staleness import StaleMark, Staleness, get_stale_marks
from memory.services.candidates import propose_candidate, supersede_candidate
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory, expire_memory, replace_memory
from tests.fakes.claude import make_text_response
from tests.scenario import generate_reply


def get_mark(item, scope=OWNER_SCOPE):
    return get_stale_marks([item], timezone.localdate(), scope).get(item.ref)


@pytest.fixture
def create_answer(scenario, claude):
    def create_answer_message(text):
        claude.enqueue_responses(make_text_response(text))
        reply = generate_reply(scenario.create_message(scenario.dm, "教えて"))
        answer = scenario.create_message(scenario.dm, reply.text, author=scenario.assistant)
        reply.messages.add(answer)
        return answer

    return create_answer_message


def test_mark_points_to_latest_version_only_where_it_is_visible(scenario):
    message = scenario.create_message(scenario.family, "宿は2泊")
    memory = create_memory(
        "宿は2泊", audience=Audience.get_everyone(), evidence=[build_evidence(message, "宿は2泊")]
    )
    latest_memory = replace_memory(
        replace_memory(memory, "宿は3泊"), "宿は1泊", audience=Audience.get_owner_only()
    )
    assert get_mark(message) == StaleMark(Staleness.OUTDATED, latest_memory)
    assert get_mark(message, get_conversation_scope(scenario.family)) == StaleMark(Staleness.OUTDATED)


def test_only_answers_that_repeat_replaced_memory_are_marked(create_answer):
    memory = create_memory("バックアップにはresticを使っている")
    repeating_answer = create_answer("resticです。")
    unrelated_answer = create_answer("バックアップは毎晩4時です。")
    current_memory = replace_memory(memory, "バックアップにはkopiaを使っている")
    correcting_answer = create_answer("resticからkopiaに変えましたね。")
    assert get_mark(repeating_answer) == StaleMark(Staleness.POSSIBLY_OUTDATED, current_memory)
    assert get_mark(unrelated_answer) is None
    assert get_mark(correcting_answer) is None


def test_answer_is_marked_when_it_was_shown_source_of_ended_memory(scenario, create_answer):
    message = scenario.create_message(scenario.dm, "沖縄旅行に行く")
    answer = create_answer("沖縄旅行、いいですね。")
    expire_memory(create_memory(message.text, evidence=[build_evidence(message, message.text)]))
    assert get_mark(answer) == StaleMark(Staleness.POSSIBLY_OUTDATED)


@pytest.mark.parametrize(("basis", "expected"), [("said", StaleMark(Staleness.OUTDATED)), ("inferred", None)])
def test_source_of_superseded_candidate_is_marked_only_if_it_was_verified(scenario, basis, expected):
    message = scenario.create_message(scenario.dm, "沖縄旅行に行く")
    supersede_candidate(
        propose_candidate(message.text, basis=basis, evidence=[build_evidence(message, message.text)])
    )
    assert get_mark(message) == expected


def test_paraphrase_is_marked_when_it_cites_replaced_memory(create_answer):
    memory = create_memory("宿は2泊")
    answer = create_answer(f"Two nights.<sources>{memory.ref}</sources>")
    current_memory = replace_memory(memory, "宿は3泊")
    assert get_mark(answer) == StaleMark(Staleness.POSSIBLY_OUTDATED, current_memory)
