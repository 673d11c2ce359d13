"""Parse the Japanese home-memory data set in home_ja.txt, whose header describes the format."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path

DATASET_PATH = Path(__file__).with_name("home_ja.txt")
QUERY_TIME = dt.datetime.fromisoformat("2025-12-18T20:00+09:00")


@dataclass(frozen=True)
class Question:
    kind: str
    text: str
    recent_turns: list[str]
    gold_texts: list[str]  # of the messages that answer it; empty if none does
    is_held_out: bool


def load_dataset() -> tuple[list[dict[str, str]], list[Question]]:
    """Return the messages, as records of the JSON Lines import format, and the questions."""
    messages = []
    questions = []
    scenes = DATASET_PATH.read_text(encoding="utf-8").split("\n@ ")[1:]
    for scene_number, scene in enumerate(scenes, 1):
        heading, *lines = scene.strip().splitlines()
        start_time, channel = heading.split()
        turns = [line.split(": ", 1) for line in lines if not line.startswith("?")]
        for turn_index, (author, text) in enumerate(turns):
            sent_at = dt.datetime.fromisoformat(f"{start_time}+09:00") + dt.timedelta(minutes=turn_index)
            key = f"home-{scene_number}-{turn_index}"
            messages.append(
                {"id": key, "time": sent_at.isoformat(), "channel": channel, "author": author, "text": text}
            )
        message_texts = [text for _author, text in turns]
        is_held_out = scene_number % 2 == 0
        questions += [_parse_question(line, message_texts, is_held_out) for line in lines[len(turns) :]]
    return messages, questions


def _parse_question(line: str, message_texts: list[str], is_held_out: bool) -> Question:
    """Parse "? KIND LINES QUESTION", in which LINES are 1-based indexes into `message_texts`."""
    _prefix, kind, line_numbers, turns = line.split(" ", 3)
    *recent_turns, text = turns.split(" > ")
    gold_texts = [message_texts[int(number) - 1] for number in line_numbers.split(",") if number != "-"]
    return Question(kind, text, recent_turns, gold_texts, is_held_out)
