import datetime as dt
import re

from django_q.models import OrmQ

from agent.diary.pipeline import write_diaries
from memory.models import Audience, DiaryEntry, DiaryLine, Memory, Message
from memory.services.conversations import upsert_conversation
from memory.services.diary import create_diary_line
from memory.services.messages import store_message

DAY = dt.date(2027, 1, 1)


def test_calendar_marks_each_day_with_its_state(owner_client, set_time):
    set_time("2027-01-10 09:00")
    create_diary_line(DAY, "Written.")
    DiaryEntry.objects.create(day="2027-01-02")
    create_diary_line(dt.date(2027, 1, 3), "Digest.", origin=DiaryLine.Origin.DRAFT)
    states = re.findall(
        r'href="/diary/2027-01-0[1-4]/" class="(\w+)', owner_client.get_html("/diary/2027-01-02/")
    )
    assert states == ["written", "quiet", "draft", "missing"]


def test_show_line_links_to_source_message_in_discord(owner_client, scenario):
    conversation = upsert_conversation("discord:20", name="travel", guild_id="10")
    message = store_message(
        Message(key="discord:30", conversation=conversation, author=scenario.owner, text="Two nights")
    )
    line = create_diary_line(DAY, "The hotel.", [message])
    assert "https://discord.com/channels/10/20/30" in owner_client.get_html(f"/diary/lines/{line.pk}/")


def test_edit_line_makes_new_text_private_and_normalizes_line_breaks(owner_client, scenario):
    line = create_diary_line(DAY, "Old.", audience=Audience.get_or_create_for_sources([scenario.family.pk]))
    owner_client.post_htmx(f"/diary/lines/{line.pk}/edit/", text="One\r\nTwo", audience="")
    line.refresh_from_db()
    assert (line.text, line.audience.key) == ("One\nTwo", Audience.OWNER)


def test_edit_line_requires_confirmation_to_widen_sensitive_line(owner_client):
    line = create_diary_line(DAY, "Saw the doctor.", sensitivity="health")
    url = f"/diary/lines/{line.pk}/edit/"
    fields = {"text": line.text, "audience": "everyone"}
    assert "sensitive" in owner_client.post_htmx(url, **fields).text
    assert DiaryLine.objects.get().audience == Audience.get_owner_only()
    owner_client.post_htmx(url, confirmed="on", **fields)
    assert DiaryLine.objects.get().audience == Audience.get_everyone()


def test_promote_line_creates_no_memory_when_date_is_invalid(owner_client):
    line = create_diary_line(DAY, "On leave.")
    for applies_until in ("soon", "2001-01-01"):
        response = owner_client.post_htmx(
            f"/diary/lines/{line.pk}/promote/", text="On leave.", kind="fact", applies_until=applies_until
        )
        assert response.status_code == 422
    assert not Memory.objects.exists()


def test_rewrite_replaces_generated_lines_and_keeps_owner_lines(owner_client, scenario, claude, set_time):
    scenario.create_message(scenario.travel, "Two nights.")
    write_diaries([DAY])
    [generated_line] = DiaryLine.objects.all()
    owner_client.post_htmx(f"/diary/{DAY}/add/", text="My own line.")

    owner_client.post_htmx(f"/diary/{DAY}/write/", rewrite="1")
    task = OrmQ.objects.get().task
    assert task["func"] == "agent.diary.pipeline.write_diaries"
    write_diaries(*task["args"])

    assert [line.text for line in DiaryLine.objects.all()] == ["My own line.", generated_line.text]
    assert not DiaryLine.objects.filter(pk=generated_line.pk).exists()


def test_rewrite_is_rejected_and_keeps_lines_without_api_key(owner_client):
    create_diary_line(DAY, "Written.", origin=DiaryLine.Origin.WRITTEN)
    assert "needs Claude" in owner_client.post_htmx(f"/diary/{DAY}/write/", rewrite="1").text
    assert DiaryLine.objects.get().origin == DiaryLine.Origin.WRITTEN
