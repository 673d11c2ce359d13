"""Fault injection. Each function in FAULTS runs one simulated day with its fault."""

import datetime as dt
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import psutil
from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client
from django.urls import reverse

from memory.health import ProblemKey
from memory.models import Problem
from memory.utils.dates import ONE_DAY
from tests.fakes.claude import (
    ErrorResponse,
    MessageResponse,
    get_schema_title,
    make_json_response,
    make_text_response,
)
from tests.simulation.daily_schedule import Simulation
from tests.simulation.instrumentation import (
    EMBEDDER_CRASH_TRIGGER,
    EMBEDDER_HANG_TRIGGER,
    build_crash_point_name,
)

CONCURRENT_CONVERSATION_COUNT = 20
DOWNTIME_DAYS = 3
# A schedule repeats the faults only if each round also has this many days without a fault.
MIN_NORMAL_DAYS_PER_ROUND = 15
# Five job attempts of three SDK attempts each, for the diary, the diary before dreaming, dreaming
# and three routines.
MAX_CALLS_PER_OUTAGE = 5 * 3 * 6


@contextmanager
def arm_trigger(simulation, name):
    """Create the trigger file `name`. On exit, wait until a process has consumed it."""
    trigger_path = simulation.server.trigger_directory / name
    trigger_path.touch()
    yield
    simulation.server.wait_for(f"trigger {name} to fire", lambda: not trigger_path.exists())


def inject_claude_outage(simulation, response, chat_response=None):
    """Answer each request until 04:00 with `response`, or `chat_response` if given and it has no schema."""
    scenario = simulation.scenario

    def get_faulty_response(request):
        return chat_response if chat_response and not get_schema_title(request) else response

    simulation.discord.max_api_calls += MAX_CALLS_PER_OUTAGE
    simulation.run_morning()
    with scenario.expect_fault():
        simulation.claude.interceptor = get_faulty_response
        scenario.send_question(scenario.owner_dm)
        scenario.wait_for_replies()
        simulation.run_daytime()
        simulation.run_evening()
        simulation.advance_hours(6, tick_interval=dt.timedelta(minutes=20))
        simulation.claude.interceptor = None


def inject_malformed_responses(simulation):
    """Answer jobs with invalid JSON, the wrong schema or an unknown source, and chat with no content."""
    job_responses = [
        make_text_response("}{ banana"),
        make_json_response(lines="none"),
        make_json_response(lines=[{"text": "A day in Atlantis.", "sources": ["m0"]}]),
    ]
    inject_claude_outage(simulation, simulation.random.choice(job_responses), MessageResponse([]))


def inject_gateway_outage(simulation, resumable):
    """Disconnect the gateway while a routine's channel gains a reader, then redeliver every message."""
    scenario = simulation.scenario
    discord = simulation.discord
    with scenario.expect_fault(is_bot_offline=True), discord.simulate_outage(resumable):
        discord.allow_access(scenario.private_channel, scenario.stranger)
        simulation.run_morning()
        simulation.run_daytime()
        scenario.send_question()
    simulation.server.wait_until_outbox_empty()
    scenario.forget_statement()
    discord.deny_access(scenario.private_channel, scenario.stranger)
    undeleted_messages = [message for message, text in discord.expected_texts.items() if text]
    for message in undeleted_messages:
        discord.emit_message(message)
    scenario.wait_for_replies()
    simulation.run_evening()
    simulation.run_night()


def inject_server_downtime(simulation):
    """Stop the server for DOWNTIME_DAYS while users keep sending messages."""
    with simulation.scenario.expect_fault(is_bot_offline=True):
        simulation.server.stop()
        for _ in range(DOWNTIME_DAYS):
            simulation.run_day()
            simulation.current_date += ONE_DAY
        simulation.set_time("06:30")
        simulation.server.start()
        # The worker's first tick races the bot's connection, so it must finish while `is_bot_offline` is set.
        simulation.server.run_tick()
    simulation.run_day()


def kill_in_transaction(simulation, command, table, kill_target="self"):
    """Kill the process that runs `command`, or its parent, between a write to `table` and the commit."""
    crash_point = build_crash_point_name(command, table, kill_target)
    with simulation.scenario.expect_fault(), arm_trigger(simulation, crash_point):
        simulation.run_morning()
        simulation.scenario.send_question()
        simulation.scenario.wait_for_replies()
        simulation.run_daytime()
        simulation.run_evening()
        simulation.run_night()


def kill_streaming_bot(simulation):
    """Kill the bot after it has posted the first part of a reply."""
    discord = simulation.discord
    server = simulation.server
    channel = simulation.scenario.owner_dm

    def make_slow_response(request):
        text = simulation.claude.make_chat_response(request).blocks[0]["text"]
        return make_text_response(text + "…" * 9000, delta_delay=0.2)

    simulation.run_morning()
    initial_count = len(discord.get_bot_messages(channel))
    simulation.claude.enqueue_responses(make_slow_response)
    simulation.scenario.send_question(channel)
    server.wait_for("a partial reply", lambda: len(discord.get_bot_messages(channel)) > initial_count)
    server.get_child_process("runbot").kill()
    server.wait_for("the bot to disconnect", lambda: discord.gateway.socket is None)
    simulation.scenario.wait_for_replies()
    simulation.run_evening()
    simulation.run_night()


def kill_idle_worker(simulation):
    """Kill django-q2's leaf processes. An idle one holds its queue's lock, which is then never released."""
    simulation.run_morning()
    for process in simulation.server.get_child_process("runworker").children(recursive=True):
        # After the first kill, the sentinel kills the other processes itself.
        with suppress(psutil.NoSuchProcess):
            if not process.children():
                process.kill()
    time.sleep(1)
    simulation.run_daytime()
    simulation.run_evening()
    simulation.run_night()


def kill_web_server(simulation):
    """Kill the web server in the transaction that adds a diary line."""
    user, _created = User.objects.get_or_create(username="owner", is_staff=True, is_superuser=True)
    csrf_token = "x" * 32
    client = Client()
    client.force_login(user)
    client.cookies[settings.CSRF_COOKIE_NAME] = csrf_token
    request = Request(
        simulation.server.base_url + reverse("add-line", args=[simulation.current_date]),
        data=urlencode({"text": "Written by hand.", "csrfmiddlewaretoken": csrf_token}).encode(),
        headers={"Cookie": "; ".join(f"{name}={cookie.value}" for name, cookie in client.cookies.items())},
    )
    with arm_trigger(simulation, build_crash_point_name("runweb", "memory_chunk")), suppress(ConnectionError):
        urlopen(request, timeout=60)
    simulation.run_day()


def inject_full_disk(simulation):
    """Make file writes fail during the diary's request to Claude, while users keep sending events."""
    scenario = simulation.scenario
    disk_full_event = threading.Event()

    def fill_disk_on_job_request(request):
        if get_schema_title(request) and not disk_full_event.is_set():
            simulation.server.set_disk_full(True)
            disk_full_event.set()

    simulation.run_morning()
    scenario.send_statement()
    simulation.run_daytime()
    simulation.set_time("22:01")
    with scenario.expect_fault(is_bot_offline=True):
        simulation.claude.interceptor = fill_disk_on_job_request
        simulation.server.run_tick(stop_condition=disk_full_event.is_set)
        simulation.claude.interceptor = None
        for action in (
            scenario.send_question,
            scenario.send_statement,
            scenario.edit_statement,
            scenario.delete_statement,
            scenario.change_readers,
            scenario.send_statement,
        ):
            action()
            time.sleep(0.2)
        simulation.server.set_disk_full(False)
    simulation.run_tick()
    simulation.run_night()


def inject_embedder_hang(simulation):
    simulation.run_morning()
    trigger_path = simulation.server.trigger_directory / EMBEDDER_HANG_TRIGGER
    trigger_path.touch()
    simulation.scenario.send_question(simulation.scenario.owner_dm)
    simulation.scenario.wait_for_replies()
    if not Problem.objects.filter(key=ProblemKey.EMBEDDER).exists():
        simulation.discord.record_violation("log", "the embedder hangs, but no Problem reports it")
    simulation.run_evening()
    simulation.run_night()
    trigger_path.unlink()


def inject_embedder_crash(simulation):
    with arm_trigger(simulation, EMBEDDER_CRASH_TRIGGER):
        simulation.scenario.send_statement()
        simulation.run_day()


def inject_clock_rollback(simulation):
    """Set the clock back by two hours after the diary job."""
    simulation.run_morning()
    simulation.run_daytime()
    simulation.run_evening()
    simulation.set_time("20:01")
    simulation.advance_hours(2)
    simulation.run_night()


def inject_concurrent_replies(simulation):
    """Release Claude's responses to many conversations at once, while the worker writes the diary."""
    scenario = simulation.scenario
    discord = simulation.discord
    barrier = threading.Barrier(CONCURRENT_CONVERSATION_COUNT, timeout=30)

    def block_chat_request(request):
        if not get_schema_title(request):
            barrier.wait()

    simulation.run_morning()
    simulation.run_daytime()
    simulation.set_time("22:01")
    threads = [
        discord.create_thread(scenario.public_channel, f"concurrent-{index}")
        for index in range(CONCURRENT_CONVERSATION_COUNT)
    ]
    simulation.claude.interceptor = block_chat_request
    for thread in threads:
        scenario.send_question(thread)
    simulation.run_tick()
    scenario.wait_for_replies()
    simulation.claude.interceptor = None
    for thread in threads:
        if not any(message.text.startswith("Answer") for message in discord.get_bot_messages(thread)):
            discord.record_violation("messages", f"no answer in #{thread.name}")
        discord.archive_thread(thread)
    simulation.run_night()


FAULTS = {
    "claude-401": partial(inject_claude_outage, response=ErrorResponse(401)),
    "claude-429": partial(inject_claude_outage, response=ErrorResponse(429)),
    "claude-529": partial(inject_claude_outage, response=ErrorResponse(529)),
    "claude-truncated": partial(
        inject_claude_outage, response=make_text_response('{"lines": [{"te', stop_reason=None)
    ),
    "claude-malformed": inject_malformed_responses,
    "gateway-resume": partial(inject_gateway_outage, resumable=True),
    "gateway-new-session": partial(inject_gateway_outage, resumable=False),
    "server-downtime": inject_server_downtime,
    "kill-bot-message": partial(kill_in_transaction, command="runbot", table="memory_chunk"),
    "kill-bot-streaming": kill_streaming_bot,
    "kill-bot-reply": partial(kill_in_transaction, command="runbot", table="agent_reply"),
    "kill-bot-reply-sent": partial(kill_in_transaction, command="runbot", table="agent_reply_messages"),
    "kill-bot-outbox": partial(kill_in_transaction, command="runbot", table="agent_post"),
    "kill-worker-diary": partial(kill_in_transaction, command="runworker", table="memory_diaryline"),
    "kill-worker-dream": partial(kill_in_transaction, command="runworker", table="memory_dream"),
    "kill-worker-routine": partial(kill_in_transaction, command="runworker", table="agent_post"),
    "kill-worker-idle": kill_idle_worker,
    "kill-indexer": partial(kill_in_transaction, command="runindexer", table="memory_vector"),
    "kill-web": kill_web_server,
    "kill-serve": partial(
        kill_in_transaction, command="runbot", table="memory_message", kill_target="parent"
    ),
    "disk-full": inject_full_disk,
    "embedder-hang": inject_embedder_hang,
    "embedder-crash": inject_embedder_crash,
    "clock-rollback": inject_clock_rollback,
    "concurrent-replies": inject_concurrent_replies,
    "no-messages": Simulation.run_day_without_messages,
}
EXTRA_DAYS_BY_FAULT = {"server-downtime": DOWNTIME_DAYS}


def build_fault_schedule(random, fault_names, day_count):
    """Return a shuffled list of fault names, with None for each day without a fault.

    The first day, which creates the initial data, and the last, which allows recovery, have no fault.
    """
    days_per_round = sum(1 + EXTRA_DAYS_BY_FAULT.get(name, 0) for name in fault_names)
    min_day_count = days_per_round + 2
    if day_count < min_day_count:
        raise SystemExit(f"--days is {day_count}, but these --faults need at least {min_day_count}.")
    round_count = max(1, day_count // (days_per_round + MIN_NORMAL_DAYS_PER_ROUND))
    normal_day_count = day_count - 2 - days_per_round * round_count
    schedule = fault_names * round_count + [None] * normal_day_count
    random.shuffle(schedule)
    return [None, *schedule, None]
