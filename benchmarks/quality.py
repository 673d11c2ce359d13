"""Measure evidence recall: the share of a question's gold messages whose whole text is in the context."""

import json
from collections import defaultdict
from itertools import chain
from pathlib import Path
from statistics import mean
from unittest.mock import patch

import numpy as np

from benchmarks import home_dataset
from benchmarks.datasets import create_temporary_directory, run_command, switch_data_directory
from memory.queries.audience import OWNER_SCOPE
from memory.recall import recall_context
from memory.utils.text import contains_text

HOME_BUDGET = 2000
# An unanswerable question scores 1 if its context is no longer than this.
MAX_UNANSWERABLE_CONTEXT_LENGTH = 500


def measure_labeled_set(root: Path, budget: int) -> dict[str, object]:
    """Measure evidence recall overall and for each subdirectory of `root`.

    Each subdirectory contains messages.jsonl and queries.jsonl (id, text, at, gold).
    """
    scores = defaultdict(list)
    for subset_directory in sorted(path for path in root.iterdir() if path.is_dir()):
        messages_path = subset_directory / "messages.jsonl"
        queries_path = subset_directory / "queries.jsonl"
        text_by_id = {message["id"]: message["text"] for message in _read_jsonl(messages_path)}
        with create_temporary_directory() as data_directory:
            run_command(data_directory, "ingest", messages_path)
            output = run_command(data_directory, "search", "--batch", queries_path, "--budget", budget)
        contexts = [json.loads(line)["context"] for line in output.split("\n") if line]
        for query, context in zip(_read_jsonl(queries_path), contexts, strict=True):
            score = mean(contains_text(context, text_by_id[gold_id]) for gold_id in query["gold"])
            scores[subset_directory.name].append(score)
    all_scores = list(chain.from_iterable(scores.values()))
    return {"set": root.name, "budget": budget, **_compute_means({"all": all_scores, **scores})}


def measure_home_set(data_directory: Path) -> dict[str, object]:
    """Measure evidence recall on the home set, then again without the boosts that favor it."""
    switch_data_directory(data_directory)
    results = _compute_means(_score_home_questions())
    # The bulk chat has no owner and only long sessions, so these two boosts single out the home set.
    with patch("memory.recall.ranking._build_owner_session_mask", lambda cache: np.ones(len(cache), bool)):
        results["without the owner boost"] = _compute_means(_score_home_questions())["answerable"]
        with (
            patch("memory.recall.ranking.SHORT_SESSION_CHUNKS", 0),
            patch("memory.recall.weights.SHORT_SESSION_BOOST", 0),
        ):
            results["without either boost"] = _compute_means(_score_home_questions())["answerable"]
    return results


def _score_home_questions() -> dict[str, list[float]]:
    """Return the scores of the home questions, by report group. A question is in several groups."""
    scores = defaultdict(list)
    _messages, questions = home_dataset.load_dataset()
    for question in questions:
        context = recall_context(
            question.text,
            OWNER_SCOPE,
            budget=HOME_BUDGET,
            at=home_dataset.QUERY_TIME,
            recent=question.recent_turns,
            timeout=30,
        ).context
        groups = ["all", question.kind]
        if question.gold_texts:
            score = mean(contains_text(context, gold_text) for gold_text in question.gold_texts)
            groups += ["answerable", "even scenes" if question.is_held_out else "odd scenes"]
        else:
            score = len(context) <= MAX_UNANSWERABLE_CONTEXT_LENGTH
        for group in groups:
            scores[group].append(score)
    return scores


def _read_jsonl(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _compute_means(scores_by_group: dict[str, list[float]]) -> dict[str, float]:
    return {group: round(mean(scores), 3) for group, scores in scores_by_group.items()}
