import pytest

from memory.imports.pipeline import run_import
from tests.memory.imports.samples import write_files


@pytest.fixture
def source_directory(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def import_files(source_directory):
    """Return a function that adds `files` to `source_directory` and imports the whole directory."""

    def write_and_import(files=(), **options):
        return run_import(write_files(source_directory, dict(files)), **options)

    return write_and_import
