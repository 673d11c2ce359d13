"""Stored text stays text in exported Markdown and in the names of exported files."""

import datetime as dt

import pytest
from markdown_it import MarkdownIt

from memory.exports import export_to_directory
from memory.imports.parsers import markdown, opoo_export
from memory.imports.pipeline import run_import
from memory.models import Audience, DiaryEntry, Dream
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory

MARKUP_TEXTS = [
    "<img src=x onerror=alert(1)> &lt; & <!-- {} -->",
    "![a](https://example.com/a.png) [b](https://example.com)",
    "text\n\n[c]: https://example.com\n\n[c]\n<script>\nalert(1)",
    "one ` then ![a](https://example.com/a.png) <b>",
]


def parse_texts(page):
    records = opoo_export.parse_page(*markdown.split_front_matter(page))
    return [getattr(record, "memory", record).text for record in records]


@pytest.mark.parametrize("text", MARKUP_TEXTS)
def test_export_escapes_markup_and_import_restores_it(scenario, tmp_path, text):
    audience = Audience.get_owner_only()
    message = scenario.create_message(scenario.dm, text)
    DiaryEntry.objects.create(day=dt.date(2027, 1, 3)).lines.create(text=text, audience=audience)
    create_memory(text, evidence=[build_evidence(message, text)])
    Dream.objects.create().candidates.create(text=text, audience=audience)
    directory = export_to_directory(tmp_path / "out").directory
    for name in ("memory/2027-01-03.md", "MEMORY.md", "DREAMS.md"):
        page = (directory / name).read_text()
        tokens = [child for token in MarkdownIt().parse(page) for child in token.children or [token]]
        assert not [token for token in tokens if token.type in ("image", "link_open")]
        assert all(token.content.startswith("<!-- {") for token in tokens if token.type.startswith("html"))
        if name != "DREAMS.md":
            assert parse_texts(page) == [text]
    assert run_import(directory).import_run is None


def test_import_keeps_character_references_of_unescaped_page():
    assert parse_texts("---\nopoo: diary\ndate: 2027-01-03\n---\n\n- write &lt; for <\n") == [
        "write &lt; for <"
    ]


def test_export_limits_directory_names_and_keeps_them_distinct(scenario, tmp_path):
    for suffix in "ab":
        scenario.create_message(scenario.create_conversation("㍿" * 49 + suffix), "hello")
    directories = list((export_to_directory(tmp_path / "out").directory / "logs").iterdir())
    assert len(directories) == 2
    assert all(len(directory.name.encode()) <= 255 for directory in directories)
