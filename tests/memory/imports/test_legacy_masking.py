"""A second import recognizes the items that the first one stored under the legacy masking rules."""

from unittest.mock import patch

import pytest

from memory.forgetting import forget_targets
from memory.imports.legacy_masking import sanitize_legacy_text
from memory.models import DiaryLine, DreamingCandidate, Message
from tests.memory.imports.samples import format_jsonl, get_message_texts, make_plain_message

# The legacy rules mask the first and miss the second.
TEXTS = ["The parser has token = tokens[0] in it", "The backup uses DB_" + "PASS=" + "ab1" * 3]
MODEL_BY_KIND = {
    "message": Message,
    "colliding message": Message,
    "note": Message,
    "line": DiaryLine,
    "candidate": DreamingCandidate,
}


def build_files(kind, text):
    return {
        "message": {"log.jsonl": format_jsonl(make_plain_message(1, text))},
        "colliding message": {
            "log.jsonl": format_jsonl(make_plain_message(1, "first"), make_plain_message(1, text))
        },
        "note": {"setup.md": text},
        "line": {"2026-05-01.md": f"- {text}"},
        "candidate": {"MEMORY.md": f"---\nopoo: memories\n---\n\n- {text}\n"},
    }[kind]


@pytest.fixture
def import_with_legacy_rules(import_files):
    def run_legacy_import(files):
        with patch("memory.utils.text.mask_credentials", sanitize_legacy_text):
            import_files(files)

    return run_legacy_import


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("kind", MODEL_BY_KIND)
@pytest.mark.parametrize("action", ["keep", "delete", "forget"])
def test_second_import_neither_duplicates_nor_revives(
    import_files, import_with_legacy_rules, action, kind, text
):
    files = build_files(kind, text)
    import_with_legacy_rules(files)
    rows = MODEL_BY_KIND[kind].objects.all()
    row = rows.get(text__endswith=sanitize_legacy_text(text))
    if action == "delete":
        row.delete()
    elif action == "forget":
        forget_targets(sanitize_legacy_text(text))
    expected = list(rows.values_list("pk", "text"))
    # A copy has no import hashes, so only a stored row or a tombstone can exclude its items.
    copies = {} if action == "delete" else {f"copy/{name}": content for name, content in files.items()}
    assert not import_files(copies).imported_counts.total()
    assert list(rows.values_list("pk", "text")) == expected


def test_first_import_uses_current_rules(import_files):
    import_files({"log.jsonl": format_jsonl(*(make_plain_message(*item) for item in enumerate(TEXTS, 1)))})
    assert get_message_texts() == [TEXTS[0], "The backup uses DB_PASS=[masked]"]
