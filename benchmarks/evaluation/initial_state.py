"""Store the memories, proposals and routines that a scenario starts with."""

from itertools import cycle

from agent.services.routines import create_routine
from benchmarks.evaluation.scenarios import Scenario
from memory.models import DreamingCandidate, Memory
from memory.services.candidates import propose_candidate
from memory.services.memories import create_memory

UNRELATED_TEMPLATES = {
    "en": (
        "Storage box {number} holds the receipts from project {code}.",
        "Port {code} on the home server belongs to test service {number}.",
        "Page {number} of the stamp album starts at catalog number {code}.",
        "Film roll {number} was developed under order number {code}.",
        "Model train car {number} has the serial number {code}.",
    ),
    "ja": (
        "収納箱{number}には案件{code}の領収書が入っている。",
        "自宅サーバーのポート{code}は検証用サービス{number}が使っている。",
        "切手アルバムの{number}ページはカタログ番号{code}から始まる。",
        "フィルム{number}本目は注文番号{code}で現像した。",
        "鉄道模型の車両{number}の製造番号は{code}。",
    ),
}


def generate_unrelated_texts(scenario: Scenario) -> list[str]:
    numbers = range(1, scenario.unrelated_memory_count + 1)
    return [
        template.format(number=number, code=7000 + 3 * number)
        for number, template in zip(numbers, cycle(UNRELATED_TEMPLATES[scenario.language]))
    ]


def store_initial_state(scenario: Scenario) -> None:
    """Store everything as owner-only. The unrelated memories are the newest, so they fill the prompt first."""
    for memory in scenario.memories:
        create_memory(memory.text, kind=memory.kind, applies_until=memory.until, is_mute=memory.is_mute)
    for text in generate_unrelated_texts(scenario):
        create_memory(text)
    for text in scenario.proposals:
        propose_candidate(text)
    for routine in scenario.routines:
        create_routine(routine.name, routine.prompt, cron=routine.cron)
    # These stand for statements that earlier nights have already reconciled.
    Memory.objects.update(needs_reconciliation=False)
    DreamingCandidate.objects.update(needs_reconciliation=False)
