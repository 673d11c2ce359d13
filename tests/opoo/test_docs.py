"""Check the docs and the translations against the code, so that outdated ones fail the build."""

import gettext
import re
import shutil
import subprocess
import sys

import polib
import pytest
from django.core.management import get_commands, load_command_class
from django.core.management.base import BaseCommand

from opoo.config import ENVIRONMENT_VARIABLES
from tests.conftest import PROJECT_ROOT

PO_FILE_PATH = PROJECT_ROOT / "opoo/locale/ja/LC_MESSAGES/django.po"


def get_option_names(command):
    return set(re.findall(r"--[a-z-]+", command.create_parser("opoo", "x").format_usage()))


def test_docs_list_every_command_and_option():
    page = (PROJECT_ROOT / "docs/commands.md").read_text()
    for name, app in get_commands().items():
        if app in ("opoo", "memory", "agent"):
            rows = " ".join(line for line in page.splitlines() if f"`{name}" in line)
            options = get_option_names(load_command_class(app, name)) - get_option_names(BaseCommand())
            assert rows, name
            assert all(option in rows for option in options), name


def test_docs_list_every_environment_variable():
    page = (PROJECT_ROOT / "docs/settings.md").read_text()
    assert [variable for variable in ENVIRONMENT_VARIABLES.values() if variable not in page] == []


def test_relative_links_in_docs_point_to_existing_files():
    for page in (*PROJECT_ROOT.glob("*.md"), *PROJECT_ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_compiled_catalog_matches_po_file():
    compiled = gettext.translation("django", PO_FILE_PATH.parents[2], ["ja"])
    for entry in polib.pofile(PO_FILE_PATH):
        assert compiled.gettext(entry.msgid) == (entry.msgstr or entry.msgstr_plural[0])


@pytest.mark.skipif(not shutil.which("xgettext"), reason="GNU gettext is not installed")
def test_every_message_has_japanese_translation(tmp_path):
    for directory in ("opoo", "memory", "agent", "templates"):
        shutil.copytree(PROJECT_ROOT / directory, tmp_path / directory)
    subprocess.run([sys.executable, "-m", "opoo", "makemessages", "-l", "ja"], cwd=tmp_path, check=True)
    extracted_catalog = polib.pofile(tmp_path / PO_FILE_PATH.relative_to(PROJECT_ROOT))
    assert [entry.msgid for entry in extracted_catalog if not entry.obsolete and not entry.translated()] == []
