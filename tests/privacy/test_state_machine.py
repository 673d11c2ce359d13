import gc
import os

import pytest
import time_machine
from hypothesis import Phase, seed, settings
from hypothesis.stateful import RULE_MARKER, run_state_machine_as_test

from agent import turn
from agent.diary import selection
from memory.forgetting import execute
from memory.models import Message, Person
from tests.privacy.environment import Environment
from tests.privacy.machine import PrivacyMachine
from tests.privacy.scripted_claude import ScriptedClaude

RUN_COUNT = int(os.environ.get("PRIVACY_RUNS", 6))
SEED = int(os.environ.get("PRIVACY_SEED", 1))
STEPS_PER_RUN = 40
MAX_SEED_COUNT = 5
MAX_MUTATION_RUNS = 30
STEPS_PER_MUTATION_RUN = 6
# The keys of `Environment.counts`. If one is zero, a check may have passed vacuously.
EXPECTED_COUNTS = [
    "Bullets requests",
    "Findings requests",
    "Pairs requests",
    "Verdicts requests",
    "backups",
    "candidates from dreams",
    "chat requests",
    "corrected memories",
    "deleted messages",
    "diary lines forgotten by id",
    "edited lines",
    "edited messages",
    "erased paraphrases",
    "erased repeats",
    "exports",
    "forgotten by day",
    "forgotten by text",
    "imports",
    "memories forgotten by id",
    "memories from chat",
    "messages forgotten by id",
    "messages of guests",
    "messages of the owner",
    "off-record messages",
    "paraphrases",
    "promoted candidates",
    "promoted lines",
    "proposals from guests",
    "purged off-record texts",
    "reader changes",
    "reported files",
    "restores of forgotten text",
    "rewrites of a day with an edited or forgotten line",
    "rewritten lines",
    "scrubbed backups",
    "selected related items",
    "shared items",
    "texts recalled for guests",
    "texts recalled through an extension",
    "uncited repeats",
    "written lines",
]


@pytest.fixture
def environment(template_directory, data_directory, monkeypatch):
    gc.freeze()  # The machine calls `gc.collect`, which would otherwise scan every loaded module.
    with ScriptedClaude() as claude, time_machine.travel(0, tick=False) as clock:
        for name, value in claude.env.items():
            monkeypatch.setenv(name, value)
        yield Environment(template_directory, data_directory, claude, clock)
    gc.unfreeze()
    assert not claude.validation_errors


def run_machine(environment, machine_class, run_count, step_count, seed_value=SEED):
    run_settings = settings(
        max_examples=run_count,
        stateful_step_count=step_count,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(seed_value)(lambda: machine_class(environment)), settings=run_settings)


def restrict_rules(rule_names):
    """Return a subclass of the machine with only the rules in `rule_names`, which reaches a bug in fewer steps."""

    def remove_decorator(method):
        return lambda *args, **kwargs: method(*args, **kwargs)

    methods = {
        name: remove_decorator(method)
        for name, method in vars(PrivacyMachine).items()
        if hasattr(method, RULE_MARKER) and name not in rule_names
    }
    return type("RestrictedMachine", (PrivacyMachine,), methods)


def test_machine_finds_no_violation(environment):
    # Hypothesis also draws constants from the project's source, so an unrelated edit can change a seed's steps.
    for seed_value in range(SEED, SEED + MAX_SEED_COUNT):
        run_machine(environment, PrivacyMachine, RUN_COUNT, STEPS_PER_RUN, seed_value)
        if not (missing_names := [name for name in EXPECTED_COUNTS if not environment.counts[name]]):
            break
    print(dict(sorted(environment.counts.items())))
    assert not missing_names


def extend_every_answer(monkeypatch):
    """Let an extension cover an answer, whatever Claude was shown."""
    monkeypatch.setattr(turn, "is_self_contained", lambda *args: True)


def ignore_citations(monkeypatch):
    """Do not record what an answer paraphrases."""
    monkeypatch.setattr(turn, "resolve_citations", lambda *args: set())


def keep_previewed_answers(monkeypatch):
    """List answers as removed, but do not delete them."""
    delete_rows = execute._delete_rows

    def delete_other_rows(plan):
        answers = Message.objects.filter(author__role=Person.Role.ASSISTANT)
        plan.ids[Message].difference_update(answers.values_list("pk", flat=True))
        delete_rows(plan)

    monkeypatch.setattr(execute, "_delete_rows", delete_other_rows)


def rewrite_finalized_messages(monkeypatch):
    """Send Claude the messages of an edited or forgotten line again."""
    monkeypatch.setattr(selection, "_get_finalized_messages", lambda *args: set())


@pytest.mark.parametrize(
    ("apply_mutation", "rule_names", "expected_message"),
    [
        (extend_every_answer, ["extend_conversation"], "^audience: (answer|line) "),
        (ignore_citations, ["forget_message"], "^forgetting: .*answer .* states it and stays"),
        (keep_previewed_answers, ["forget_message"], "^preview: it lists .* as removed"),
        (rewrite_finalized_messages, ["forget_line", "rewrite_day"], "^rewrite: .* is sent again"),
    ],
    ids=["extension", "citations", "preview", "rewrite"],
)
def test_machine_finds_violation_with_mutation(
    environment, monkeypatch, apply_mutation, rule_names, expected_message
):
    apply_mutation(monkeypatch)
    with pytest.raises(AssertionError, match=expected_message):
        run_machine(environment, restrict_rules(rule_names), MAX_MUTATION_RUNS, STEPS_PER_MUTATION_RUN)
