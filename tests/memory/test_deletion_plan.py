import pytest
from django.utils import timezone

from agent.jobs import scheduler
from agent.models import JobRun, OutboxMessage, Reply, Routine
from memory.forgetting import build_deletion_plan, build_preview, execute_plan, forget_targets
from memory.lineage import lineage
from memory.models import Audience, Conversation, DiaryEntry, Memory, Message
from memory.services.candidates import promote_diary_line
from memory.services.diary import create_diary_line
from memory.services.memories import create_memory, replace_memory
from memory.utils.errors import ApplicationError
from tests.fakes.claude import make_text_response
from tests.scenario import generate_reply

SECRET_TEXT = "My psychiatrist is Dr. Sato at the Shibuya clinic"


@pytest.fixture
def secret(scenario):
    return scenario.create_message(scenario.dm, SECRET_TEXT)


@pytest.fixture
def create_answer(scenario, claude):
    def create_answer_message(question, text, conversation=scenario.study):
        claude.enqueue_responses(make_text_response(text))
        reply = generate_reply(scenario.create_message(conversation, question))
        answer = scenario.create_message(conversation, reply.text, author=scenario.assistant)
        reply.messages.add(answer)
        return answer

    return create_answer_message


def get_answer_texts(scenario):
    return [message.text for message in scenario.assistant.messages.all()]


def snapshot_rows():
    return {
        (model, row["id"]): row
        for model, node in lineage.nodes.items()
        if node.text_fields or node.replaceable_fields
        for row in model._default_manager.values()
    }


def test_cited_paraphrase_is_removed_and_tag_is_not_posted(scenario, secret, create_answer):
    answer = create_answer("who is my psychiatrist?", f"佐藤先生です。\n<sources>{secret.ref}</sources>")
    assert answer.text == "佐藤先生です。"
    forget_targets(secret)
    assert not get_answer_texts(scenario)


def test_citation_of_excerpt_covers_its_other_messages(scenario, secret, create_answer):
    second_message = scenario.create_message(scenario.dm, "The psychiatrist prescribed lithium")
    create_answer("what about my psychiatrist?", f"リチウムです。<sources>{secret.ref}</sources>")
    forget_targets(second_message)
    assert not get_answer_texts(scenario)


def test_citation_in_history_covers_only_that_message(scenario, secret, create_answer):
    other_message = scenario.create_message(scenario.dm, "Buy milk")
    create_answer("what should I get?", f"牛乳です。<sources>{other_message.ref}</sources>", scenario.dm)
    forget_targets(secret)
    assert get_answer_texts(scenario) == ["牛乳です。"]


def test_uncited_paraphrase_is_selected_and_unrelated_answer_is_not_listed(scenario, secret, create_answer):
    paraphrase = create_answer("who is my psychiatrist?", "You see Dr. Sato.")
    create_answer("is a psychiatrist expensive?", "It depends on your insurance.")
    plan = build_deletion_plan(secret)
    preview = build_preview(plan)
    assert [row.ref for row in preview.related if row.is_selected] == [paraphrase.ref]
    assert "insurance" not in str(preview)
    execute_plan(plan)
    assert get_answer_texts(scenario) == ["It depends on your insurance."]


def test_answer_that_repeats_earlier_answer_is_selected(scenario, secret, create_answer):
    create_answer("who is my psychiatrist?", "You see Dr. Sato.")
    answer = create_answer("ok", "Say hello to Sato.")
    answer.source_replies.get().shown_messages.remove(secret)
    forget_targets(secret)
    assert not get_answer_texts(scenario)


def test_owner_can_keep_likely_answer_and_include_related_row(scenario, secret, create_answer):
    answer = create_answer("who is my psychiatrist?", "You see Dr. Sato.")
    memory = create_memory("Sees a psychiatrist, Dr. Sato, in Shibuya")
    assert f"[ ] {memory.ref} " in str(build_preview(build_deletion_plan(secret)))
    plan = build_deletion_plan(secret, keep=[answer.ref], include=[memory.ref])
    preview_text = str(build_preview(plan))
    assert f"[ ] {answer.ref} " in preview_text
    assert f"[x] {memory.ref} " in preview_text
    execute_plan(plan)
    assert get_answer_texts(scenario) == [answer.text]
    assert not Memory.objects.exists()


def test_unknown_included_ref_is_rejected(secret):
    with pytest.raises(ApplicationError, match="k99"):
        build_deletion_plan(secret, include=["k99"])


@pytest.mark.parametrize("target_kind", ["text", "message", "line", "memory"])
def test_plan_equals_its_effect(scenario, secret, create_answer, target_kind):
    scenario.create_conversation("Dr. Sato", kind="thread")
    line = create_diary_line(secret.day, "Sees **Dr. Sato**.", [secret])
    memory = promote_diary_line(line, "Sees Dr. Sato.")
    create_answer("who is my psychiatrist?", "You see Dr. Sato.")
    create_answer("is a psychiatrist expensive?", "It depends on your insurance.")
    plan = build_deletion_plan(
        {"text": "Dr. Sato", "message": secret, "line": line, "memory": memory}[target_kind]
    )
    expected_changes = {(rows.model, row.pk) for rows, _name in plan.iter_changed_rows() for row in rows}
    expected_changes |= {(Memory, row.pk) for row in plan.get_weakened_memories()}
    rows_before = snapshot_rows()
    execute_plan(plan)
    rows_after = snapshot_rows()
    assert rows_before.keys() - rows_after.keys() == {
        (model, pk) for model, ids in plan.ids.items() for pk in ids
    }
    assert {key for key, row in rows_after.items() if rows_before.get(key, row) != row} == expected_changes


def test_memory_promoted_from_forgotten_line_is_listed_as_kept(secret):
    line = create_diary_line(secret.day, "Sees **Dr. Sato**.", [secret])
    memory = promote_diary_line(line, "Sees Dr. Sato.")
    preview = build_preview(build_deletion_plan(line))
    assert preview.changed[0].examples == [memory.text]
    assert [row.ref for row in preview.related][:2] == [memory.ref, secret.ref]


def test_other_version_of_forgotten_memory_is_offered():
    memory = create_memory("Takes lithium")
    later_memory = replace_memory(memory, "リチウムを服用")
    assert [row.ref for row in build_preview(build_deletion_plan(memory)).related] == [later_memory.ref]


def test_short_text_matches_only_whole_latin_words(scenario):
    channel = scenario.create_conversation("planning")
    for text in ("Ann's birthday", "ＡＮＮさんと会う", "I cannot go"):
        scenario.create_message(channel, text)
    forget_targets("Ann")
    assert [message.text for message in Message.objects.all()] == ["I cannot go"]
    assert Conversation.objects.get(pk=channel.pk).name == "planning"
    assert scenario.create_message(channel, "we cannot", sent_at="2020-01-01 10:00")
    assert not scenario.create_message(channel, "met Ann", sent_at="2020-01-01 10:00")


def test_preview_lists_renamed_conversation(scenario):
    scenario.create_conversation("about Ann", kind="thread")
    assert build_preview(build_deletion_plan("Ann")).changed[0].examples == ["#about Ann"]


def test_forgetting_day_removes_cited_message_after_time_zone_change(scenario):
    message = scenario.create_message(scenario.dm, "早朝の話", sent_at="2027-01-04 02:00")
    create_diary_line(message.day, "早起きした", [message])
    day = message.day
    with timezone.override("Europe/London"):
        forget_targets(DiaryEntry(day=day))
    assert not Message.objects.exists()


def test_forgetting_request_removes_reminder_with_its_posts_but_not_its_runs(scenario, set_time):
    request = scenario.create_message(scenario.dm, "remind me every morning")
    Routine.objects.create(
        name="Lithium",
        prompt="Take the pill",
        is_reminder=True,
        cron="30 9 * * *",
        source=request,
        audience=Audience.get_owner_only(),
    )
    set_time("2027-01-01 09:31")
    scheduler.run_due_jobs()
    assert OutboxMessage.objects.get().text == "Take the pill"
    forget_targets(request)
    assert not any(model.objects.exists() for model in (Routine, Reply, OutboxMessage))
    assert JobRun.objects.get().label == "…"


def test_answer_that_repeats_included_row_is_selected(scenario, secret, create_answer):
    memory = create_memory("Takes lithium")
    create_answer("what do I take?", "It is lithium.")
    execute_plan(build_deletion_plan(secret, include=[memory.ref]))
    assert not get_answer_texts(scenario)


@pytest.mark.parametrize(
    ("stored_text", "forgotten_text"),
    [
        ("ｶﾞﾝ検診に行く", "ガン検診"),
        ("カ\u3099ン検診", "ｶﾞﾝ 検診"),
        ("at the CAFÉ Étoile", "café étoile"),
        ("Hauptstraße 5", "HAUPTSTRASSE"),
    ],
)
def test_text_matches_in_any_unicode_form(scenario, stored_text, forgotten_text):
    message = scenario.create_message(scenario.dm, stored_text)
    assert build_deletion_plan(forgotten_text).ids[Message] == {message.pk}


def test_unrelated_neighbor_is_not_offered(scenario, secret):
    scenario.create_message(scenario.dm, "Buy milk")
    assert not build_preview(build_deletion_plan(secret)).related


def test_other_message_with_same_short_text_is_only_offered(scenario):
    target, other_message = (
        scenario.create_message(scenario.dm, "Good morning, everyone!") for _ in range(2)
    )
    plan = build_deletion_plan(target)
    assert plan.ids[Message] == {target.pk}
    assert [row.ref for row in build_preview(plan).related] == [other_message.ref]
