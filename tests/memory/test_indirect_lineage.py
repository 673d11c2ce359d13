"""Forgetting a message finds what states it through a proposal, or through a row that is gone."""

import pytest

from agent.diary.pipeline import write_diaries
from agent.models import Reply
from memory.forgetting import forget_targets
from memory.models import DiaryLine, DreamingCandidate, Message
from memory.services.candidates import propose_candidate
from memory.services.diary import create_diary_line, mark_day_pending
from memory.services.evidence import build_evidence
from memory.services.messages import delete_messages_by_key
from tests.fakes.claude import make_json_response, make_text_response, make_tool_call
from tests.scenario import generate_reply


@pytest.fixture
def secret(scenario):
    return scenario.create_message(scenario.dm, "My psychiatrist is Dr. Sato")


@pytest.fixture
def create_paraphrase(scenario, claude):
    """Return a function that stores an answer which cites `ref`, and shares no word with it."""

    def create_answer(ref):
        claude.enqueue_responses(
            make_tool_call("memory_get", id=ref),
            make_text_response(f"佐藤先生です。<sources>{ref}</sources>"),
        )
        reply = generate_reply(scenario.create_message(scenario.study, "誰?", sent_at="2030-01-01 09:00"))
        answer = scenario.create_message(
            scenario.study, reply.text, author=scenario.assistant, sent_at="2030-01-01 09:01"
        )
        reply.messages.add(answer)
        return answer

    return create_answer


@pytest.fixture
def merged_line(scenario, secret):
    """A diary line that states `secret` and two other messages."""
    others = [scenario.create_message(scenario.dm, text) for text in ("Bought bread", "Bought milk")]
    Message.objects.update(diary_status=Message.DiaryStatus.WRITTEN)
    return create_diary_line(
        secret.day, "Errands, therapy", [secret, *others], origin=DiaryLine.Origin.WRITTEN
    )


def rewrite_line(claude, line, secret, *, omit_secret=False):
    """Rewrite the day of `line`, so that `secret` gets a line of its own or none."""
    other_refs = [message.ref for message in line.messages.exclude(pk=secret.pk)]
    lines = [{"text": "Shopping", "sources": other_refs}, {"text": "Counseling", "sources": [secret.ref]}]
    claude.enqueue_responses(make_json_response(lines=lines[:1] if omit_secret else lines))
    mark_day_pending(line.day, rewrite=True)
    write_diaries([line.day])
    assert not DiaryLine.objects.filter(pk=line.pk).exists()


def is_stored(row):
    return type(row).objects.filter(pk=row.pk).exists()


@pytest.mark.parametrize("omit_secret", [False, True])
def test_forget_removes_answer_that_cited_rewritten_line(
    claude, secret, merged_line, create_paraphrase, omit_secret
):
    answer = create_paraphrase(merged_line.ref)
    rewrite_line(claude, merged_line, secret, omit_secret=omit_secret)
    forget_targets(secret)
    assert not is_stored(answer)


def test_forget_removes_candidate_from_line_that_was_split(claude, secret, merged_line):
    candidate = propose_candidate(
        "Sees a doctor", evidence=[build_evidence(merged_line, "therapy")], audience=merged_line.audience
    )
    rewrite_line(claude, merged_line, secret)
    forget_targets(secret)
    assert not is_stored(candidate)


def test_forget_removes_answer_that_cited_deleted_answers(secret, create_paraphrase):
    first_answer = create_paraphrase(secret.ref)
    second_answer = create_paraphrase(first_answer.ref)
    last_answer = create_paraphrase(second_answer.ref)
    delete_messages_by_key([first_answer.key, second_answer.key])
    forget_targets(secret)
    assert not is_stored(last_answer)


def test_forget_removes_answer_that_cited_pending_proposal(claude, secret, create_paraphrase):
    arguments = {"text": "Sees Dr. Sato", "quote": secret.text}
    claude.verification_handler = make_json_response(verdicts=[])
    claude.enqueue_responses(make_tool_call("remember", **arguments))
    generate_reply(secret)
    answer = create_paraphrase(DreamingCandidate.objects.get().ref)
    assert "Sees Dr. Sato" in claude.last_request_text
    forget_targets(secret)
    assert not is_stored(answer)
    assert not Reply.objects.exists()


@pytest.mark.parametrize("is_cited", [False, True])
def test_forget_removes_answer_whose_question_was_deleted(secret, create_paraphrase, is_cited):
    answer = create_paraphrase(secret.ref)
    reply = answer.source_replies.get()
    delete_messages_by_key([reply.question.key])
    assert is_stored(answer)
    forget_targets(secret if is_cited else "an unrelated text")
    assert (is_stored(answer), is_stored(reply)) == (not is_cited, not is_cited)


def test_reply_is_deleted_with_its_question_and_answer(secret, create_paraphrase):
    answer = create_paraphrase(secret.ref)
    delete_messages_by_key([answer.source_replies.get().question.key, answer.key])
    assert not Reply.objects.exists()
