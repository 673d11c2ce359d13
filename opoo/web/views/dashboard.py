"""The Today page: pending reviews, problems, the latest diary and dream, and upcoming jobs."""

from dataclasses import dataclass

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from agent.llm import cost
from agent.models import JobRun
from agent.services import job_runs
from agent.status import JobStatus, get_job_statuses, get_problems
from memory.health import ProblemKey
from memory.models import DiaryEntry, DiaryLine, Dream, Problem, Settings
from memory.queries.audience import OWNER_SCOPE
from memory.queries.prompt_memories import select_prompt_memories
from memory.queries.review import get_due_memories, get_stale_lines, get_waiting_candidates
from opoo.web.queries import get_dream_changes
from opoo.web.shortcuts import HtmxHttpRequest, redirect_back

MAX_DIARY_LINES = 8
MAX_DREAM_CHANGES = 8
MAX_DUE_MEMORIES = 3
PROBLEMS_HIDDEN_IN_DEMO = (ProblemKey.NO_API_KEY, ProblemKey.NO_DISCORD_TOKEN, ProblemKey.EMBEDDING_MODEL)


@dataclass(frozen=True)
class ProblemAction:
    """The link or button that is shown beside a problem."""

    label: str
    url: str
    is_post: bool = False


def show_dashboard(request: HttpRequest) -> HttpResponse:
    jobs = get_job_statuses()
    hidden_keys = PROBLEMS_HIDDEN_IN_DEMO if settings.DEMO else ()
    problems = [problem for problem in get_problems() if problem.key not in hidden_keys]
    due_memories = get_due_memories()
    entry = DiaryEntry.objects.filter(day__lte=timezone.localdate()).first()
    dream = Dream.objects.first()
    prompt_memories = select_prompt_memories(OWNER_SCOPE, Settings.load().memory_budget)
    context = {
        "problems": [(problem, _get_problem_action(problem, jobs)) for problem in problems],
        "due_memories": due_memories[:MAX_DUE_MEMORIES],
        "omitted_due_count": max(0, due_memories.count() - MAX_DUE_MEMORIES),
        "candidate_count": get_waiting_candidates().count(),
        "stale_line_count": get_stale_lines().count(),
        "entry": entry,
        "lines": entry.lines.all()[:MAX_DIARY_LINES] if entry else [],
        "omitted_line_count": max(0, entry.lines.count() - MAX_DIARY_LINES) if entry else 0,
        "dream": dream,
        "dream_changes": get_dream_changes(dream)[:MAX_DREAM_CHANGES] if dream else [],
        "upcoming_jobs": sorted(
            (job for job in jobs if job.next_due_at), key=lambda job: job.next_due_at or timezone.now()
        ),
        "monthly_cost": cost.get_monthly_cost(),
        "omitted_memory_count": prompt_memories.omitted_count,
    }
    return render(request, "web/dashboard.html", context)


@require_POST
def retry_run(request: HtmxHttpRequest, pk: int) -> HttpResponse:
    job_runs.schedule_retry(get_object_or_404(JobRun, pk=pk))
    messages.success(request, _("It will be tried again within a minute."))
    return redirect_back(request)


def _get_problem_action(problem: Problem, jobs: list[JobStatus]) -> ProblemAction | None:
    """Return the action that resolves `problem`, or None if the web app has none."""
    for job in jobs:
        if job.last_run and problem.key == ProblemKey.JOB_PREFIX + job.name:
            return ProblemAction(_("Try again"), reverse("retry-run", args=[job.last_run.pk]), is_post=True)
    match problem.key:
        case ProblemKey.NO_API_KEY | ProblemKey.CLAUDE:
            return ProblemAction(_("Set up Claude"), reverse("setup", fragment="claude"))
        case ProblemKey.SPENDING_CAP:
            return ProblemAction(_("Raise the cap"), reverse("setup", fragment="claude"))
        case ProblemKey.NO_DISCORD_TOKEN | ProblemKey.DISCORD_CONNECTION:
            return ProblemAction(_("Set up Discord"), reverse("setup", fragment="discord"))
        case ProblemKey.DISCORD_GUILD:
            return ProblemAction(_("Invite the bot"), reverse("invite-bot"))
        case ProblemKey.DRAFT_DIARY:
            draft_lines = DiaryLine.objects.filter(origin=DiaryLine.Origin.DRAFT).order_by("entry__day")
            if day := draft_lines.values_list("entry__day", flat=True).first():
                return ProblemAction(_("Open the draft"), reverse("diary-day", args=[day]))
    return None
