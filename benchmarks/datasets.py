"""The data directories that are measured. Each is built once and reused: delete it to rebuild it."""

import itertools
import json
import lzma
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from django.db import connection, transaction

from benchmarks import home_dataset
from memory.index import vectors
from memory.models import Chunk, Message, Vector, VectorSpace

MANAGE_COMMAND = [sys.executable, str(Path(__file__).parent.parent / "manage.py")]
DEFAULT_MESSAGE_COUNT = 100_000
# The channel that gets every hundredth block of 30 messages, for an audience that sees 1% of the rows.
SMALL_CHANNEL_NAME = "corner"


def run_command(data_directory: Path, *arguments: object, **extra_environment: str) -> str:
    environment = os.environ | {"OPOO_HOME": str(data_directory), **extra_environment}
    return subprocess.check_output([*MANAGE_COMMAND, *map(str, arguments)], env=environment, text=True)


def switch_data_directory(data_directory: Path) -> None:
    connection.close()
    os.environ["OPOO_HOME"] = str(data_directory)
    connection.settings_dict["NAME"] = data_directory / "opoo.sqlite3"


def write_jsonl(path: Path, rows: Iterable[object]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@dataclass(frozen=True)
class Datasets:
    bulk_path: Path
    work_directory: Path

    def iterate_messages(self, count: int = DEFAULT_MESSAGE_COUNT) -> Iterator[dict[str, str]]:
        """Yield `count` messages, repeating `bulk_path` with new ids and channels if it has fewer."""
        for index, (repetition, line) in enumerate(islice(self._repeat_bulk_lines(), count)):
            message = json.loads(line) | ({"channel": SMALL_CHANNEL_NAME} if index // 30 % 100 == 0 else {})
            if repetition:
                message |= {name: f"{message[name]}-{repetition}" for name in ("id", "channel")}
            yield message

    def _repeat_bulk_lines(self) -> Iterator[tuple[int, bytes]]:
        for repetition in itertools.count():
            with lzma.open(self.bulk_path) as lines:
                yield from ((repetition, line) for line in lines)

    def build_default_dataset(self) -> Path:
        """Ingest the bulk chat and the home set, unless already done, and return the data directory."""
        if not (data_directory := self.work_directory / "usual").exists():
            staging_directory = self.work_directory / "usual.draft"
            with create_temporary_directory() as input_directory:
                messages = [*self.iterate_messages(), *home_dataset.load_dataset()[0]]
                chat_path = write_jsonl(input_directory / "chat.jsonl", messages)
                run_command(staging_directory, "ingest", chat_path)
            staging_directory.rename(data_directory)
        return data_directory

    def build_million_dataset(self) -> Path:
        """Return a data directory with ten copies of the default dataset, 100 days apart."""
        if not (data_directory := self.work_directory / "million").exists():
            staging_directory = self.work_directory / "million.draft"
            shutil.rmtree(staging_directory, ignore_errors=True)
            source_directory = self.build_default_dataset()
            shutil.copytree(source_directory, staging_directory, ignore=shutil.ignore_patterns("*.sock"))
            switch_data_directory(staging_directory)
            _replicate_rows(10)
            connection.close()
            staging_directory.rename(data_directory)
        return data_directory


def _replicate_rows(copy_count: int) -> None:
    """Copy the messages and their index rows until there are `copy_count` of each."""
    last_message_id = Message.objects.latest("pk").pk
    last_chunk_id = Chunk.objects.latest("pk").pk
    space = VectorSpace.objects.get()
    chunk_ids, blobs = zip(*Vector.objects.values_list("chunk", "values"), strict=True)
    real_vectors = np.frombuffer(b"".join(blobs), np.float32).reshape(len(chunk_ids), -1)
    generator = np.random.default_rng(0)
    for copy_index in range(1, copy_count):
        message_offset = copy_index * last_message_id
        chunk_offset = copy_index * last_chunk_id
        message_expressions = {
            "id": f"id + {message_offset}",
            "key": f"key || '-{copy_index}'",
            "sent_at": f"datetime(sent_at, '-{copy_index}00 days')",
        }
        chunk_expressions = {
            "id": f"id + {chunk_offset}",
            "message_id": f"message_id + {message_offset}",
            "timestamp": f"timestamp - {copy_index * 8_640_000}",
        }
        with transaction.atomic(), connection.cursor() as cursor:
            _copy_rows(Message, last_message_id, message_expressions)
            _copy_rows(Chunk, last_chunk_id, chunk_expressions)
            cursor.execute(
                "INSERT INTO memory_keywords(rowid, terms)"
                " SELECT rowid + %s, terms FROM memory_keywords WHERE rowid <= %s",
                [chunk_offset, last_chunk_id],
            )
            # Mixing in a random other vector avoids both duplicates and embedding the copies.
            synthetic_vectors = vectors.normalize_vectors(
                real_vectors + 0.6 * generator.permutation(real_vectors)
            )
            vectors.store_vectors(
                space, zip((pk + chunk_offset for pk in chunk_ids), synthetic_vectors, strict=True)
            )


def _copy_rows(model: type[Message | Chunk], max_id: int, column_expressions: dict[str, str]) -> None:
    """Copy the rows up to `max_id`, computing some columns with the SQL in `column_expressions`."""
    table = model._meta.db_table
    columns = [field.column for field in model._meta.concrete_fields]
    values = ", ".join(column_expressions.get(column, column) for column in columns)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {table} WHERE id <= {max_id}"
        )
