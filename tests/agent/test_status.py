import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agent.status import get_problems, get_status
from memory.health import ProblemKey, report_problem
from memory.storage import integrity


def lose_message(scenario):
    """Delete a counted message with raw SQL, which the integrity check reports as data loss."""
    scenario.create_message(scenario.dm, "two nights")
    integrity.check_row_counts()
    with connection.constraint_checks_disabled(), connection.cursor() as cursor:
        cursor.execute("DELETE FROM memory_message")


def get_loss_messages():
    return [problem.message for problem in get_problems() if problem.key == ProblemKey.DATA_LOSS]


@pytest.mark.parametrize("has_data_loss", [False, True])
def test_get_status_executes_no_writes(scenario, has_data_loss):
    if has_data_loss:
        lose_message(scenario)
    for key in ProblemKey:
        report_problem(key, "An outdated problem.", "No fix is needed.")
    with CaptureQueriesContext(connection) as queries:
        status = get_status()
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}
    assert (ProblemKey.DATA_LOSS in [problem["key"] for problem in status["problems"]]) == has_data_loss


def test_get_problems_lists_data_loss_once_whether_or_not_it_is_stored(scenario):
    lose_message(scenario)
    [message] = get_loss_messages()
    assert "messages: 1" in message
    report_problem(ProblemKey.DATA_LOSS, "An outdated problem.", "No fix is needed.")
    assert get_loss_messages() == [message]


def test_get_status_has_documented_index_keys():
    assert list(get_status()["index"]) == ["model", "model_ready", "chunks", "backlog"]
