import json
import lzma

import pytest
from django.apps import apps

from memory.queries.audience import OWNER_SCOPE
from memory.recall import SearchFilters, recall_context
from memory.restore.database import restore_database
from memory.storage import integrity
from tests.releases.make import RELEASES_DIRECTORY, snapshot_data


@pytest.mark.parametrize("version", [path.stem for path in RELEASES_DIRECTORY.glob("*.json")])
def test_restore_preserves_all_values_of_released_backup(version, tmp_path):
    (path := tmp_path / "old.sqlite3").write_bytes(
        lzma.decompress((RELEASES_DIRECTORY / f"{version}.sqlite3.xz").read_bytes())
    )
    restore_database(path)
    # Compared by position, because the keys are the model names of that release.
    expected = json.loads((RELEASES_DIRECTORY / f"{version}.json").read_text())
    assert list(snapshot_data().values()) == list(expected.values())
    # Reading every column fails if a model has changed without a migration of its own.
    assert sum(len(model.objects.all()) for model in apps.get_models() if model._meta.managed)
    assert "合鍵は植木鉢の下" in recall_context("合鍵", OWNER_SCOPE, filters=SearchFilters()).context
    assert integrity.check_row_counts()
