from django.utils import timezone

from agent.jobs import scheduler
from agent.models import JobRun
from memory.models import Settings
from memory.services.memories import create_memory
from memory.utils import locks
from opoo.config import save_config


def test_dashboard_reports_all_is_well_without_problems(owner_client):
    save_config(anthropic_api_key="key", discord_token="token")
    with locks.acquire_lock_nowait("worker"), locks.acquire_lock_nowait("bot"):
        assert "All is well" in owner_client.get_html("/")


def test_dashboard_retry_button_reruns_failed_job(owner_client, set_time):
    set_time("2027-01-01 22:30")
    due_at = scheduler.get_all_jobs()[0].get_last_due_time(timezone.now())
    job_run = JobRun.objects.create(
        job="diary", due_at=due_at, state=JobRun.State.FAILED, attempts=5, error="No answer."
    )
    assert f"/runs/{job_run.pk}/retry/" in owner_client.get_html("/")
    owner_client.post_htmx(f"/runs/{job_run.pk}/retry/")
    scheduler.run_due_jobs()
    job_run.refresh_from_db()
    assert job_run.state == JobRun.State.DONE


def test_dashboard_counts_memories_omitted_from_prompts(owner_client):
    Settings.objects.update(memory_budget=80)
    create_memory("Keeps bees.")
    create_memory("Is allergic to walnuts.", pinned=True)
    assert "1 memory did not fit" in owner_client.get_html("/")
    html = owner_client.get_html("/admin/memory/memory/", standing="left_out")
    assert "Keeps bees." in html
    assert "walnuts" not in html
