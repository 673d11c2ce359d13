"""`search --in` and "View as" search only the conversation's own messages while its readers may be stale."""

from contextlib import nullcontext

import pytest
from django.core.management import call_command
from django.urls import reverse

from memory.services.conversations import update_conversation
from memory.utils import locks


@pytest.mark.parametrize("is_bot_connected", [True, False])
def test_search_uses_stored_readers_only_while_bot_is_connected(
    scenario, owner_client, capsys, is_bot_connected
):
    update_conversation(scenario.travel, guild_id="1")
    scenario.create_message(scenario.travel, "The zebra tour is booked")
    scenario.create_message(scenario.dm, "The zebra tour is a surprise")
    with locks.acquire_lock_nowait("readers") if is_bot_connected else nullcontext():
        call_command("search", "zebra tour?", "--in", "travel")
        response = owner_client.get(reverse("search"), {"q": "zebra", "view_as": scenario.travel.pk})

    output = capsys.readouterr()
    assert "booked" in output.out
    assert ("surprise" in output.out) == is_bot_connected
    assert len(response.context["results"]) == (2 if is_bot_connected else 1)
    for text in (output.err, response.text):
        assert ("may have changed" in text) != is_bot_connected
