import os
import sys

from asgiref.sync import async_to_sync
from mcp import Client, StdioServerParameters

from agent import mcp_server
from memory.models import DreamingCandidate, Memory, Message
from memory.services.conversations import set_readers
from memory.services.memories import create_memory
from memory.utils import locks
from tests.conftest import PROJECT_ROOT


@async_to_sync
async def call_tools(server, *calls, mode="auto"):
    async with Client(server, mode=mode) as client:
        return [(await client.call_tool(name, arguments)).content[0].text for name, arguments in calls]


def build_stdio_parameters(*args):
    return StdioServerParameters(
        command=sys.executable, args=[str(PROJECT_ROOT / "manage.py"), "mcp", *args], env=dict(os.environ)
    )


def test_mcp_command_reads_with_owner_scope_and_only_proposes_memories(scenario):
    message = scenario.create_message(scenario.dm, "来月の旅行、宿は2泊で")
    search_result, context_result, _proposed, _logged, log_search_result, error_result = call_tools(
        build_stdio_parameters(),
        ("memory_search", {"query": "旅行の宿"}),
        ("memory_get", {"id": message.ref}),
        ("remember", {"text": "Deploys go out on Fridays.", "kind": "decision"}),
        (
            "log_exchange",
            {"user": "fix the flaky parser", "assistant": "It was the locale.", "agent": "Claude Code"},
        ),
        ("memory_search", {"query": "flaky parser"}),
        ("memory_get", {"day": "soon"}),
    )
    assert "2泊" in search_result
    assert "2泊" in context_result
    assert "flaky parser" in log_search_result
    assert "valid date" in error_result
    assert DreamingCandidate.objects.get().status == "waiting"
    assert not Memory.objects.exists()
    assert [message.is_owner_statement for message in Message.objects.order_by("pk")] == [True, False, False]


def test_in_option_limits_results_to_conversation_audience(scenario):
    private_message = scenario.create_message(scenario.dm, "贈り物は ZEBRA42")
    memory = create_memory("贈り物は ZEBRA42")
    scenario.create_message(scenario.family, "贈り物は花にしよう")
    call_tools(
        mcp_server.build_server(None),
        ("log_exchange", {"user": "贈り物は?", "assistant": "贈り物は ZEBRA42"}),
    )
    results = call_tools(
        build_stdio_parameters("--in", "family"),
        ("log_exchange", {"user": "贈り物の予算は?", "assistant": "贈り物は五千円まで"}),
        ("memory_search", {"query": "贈り物"}),
        ("memory_get", {"id": private_message.ref}),
        ("memory_get", {"id": memory.ref}),
        ("memory_get", {"day": str(private_message.day)}),
        mode="legacy",  # The handshake that most clients use.
    )
    assert "花" in results[1]
    assert "五千円" in results[1]
    assert "ZEBRA42" not in "".join(results)


def test_scope_follows_reader_changes_between_calls(scenario):
    scenario.create_message(scenario.dm, "贈り物は ZEBRA42")
    server = mcp_server.build_server(scenario.study)
    search_call = ("memory_search", {"query": "贈り物"})
    assert "ZEBRA42" in call_tools(server, search_call)[0]
    set_readers(scenario.study, [scenario.owner, scenario.stranger])
    assert "ZEBRA42" not in call_tools(server, search_call)[0]


def test_scope_is_limited_to_own_channel_while_bot_is_offline(scenario):
    channel = scenario.create_conversation("desk", guild_id="1")
    scenario.create_message(scenario.dm, "贈り物は ZEBRA42")
    scenario.create_message(channel, "贈り物は花にしよう")
    server = mcp_server.build_server(channel)
    search_call = ("memory_search", {"query": "贈り物"})
    with locks.acquire_lock_nowait("readers"):
        assert "ZEBRA42" in call_tools(server, search_call)[0]
    [search_result] = call_tools(server, search_call)
    assert "花" in search_result
    assert "ZEBRA42" not in search_result


def test_in_option_rejects_empty_conversation_name(run_command):
    result = run_command("mcp", "--in", "")
    assert result.returncode == 1
    assert "No conversation" in result.stderr
    assert not result.stdout
