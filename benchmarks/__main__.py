"""Measure recall's quality and speed. docs/benchmarks.md has the method and the current figures."""

import argparse
import json
import os
from pathlib import Path

import django
import platformdirs

PARTS = ["sets", "home", "search", "cold", "embedding", "memory", "ingest", "million", "ingest-million"]

parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("--bulk", type=Path, help="chat in the plain import format, as .jsonl.xz")
parser.add_argument(
    "--set", nargs=2, action="append", default=[], metavar=("DIRECTORY", "BUDGET"), dest="sets"
)
parser.add_argument("--work", type=Path, default=platformdirs.user_cache_path("opoo") / "benchmarks")
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
options = parser.parse_args()
if not (options.bulk or options.sets):
    parser.error('--bulk or --set is required, as in make bench ARGS="--bulk chat.jsonl.xz"')

os.environ.setdefault("OPOO_EMBEDDING_MODEL", "granite")
os.environ |= {
    "DJANGO_SETTINGS_MODULE": "opoo.settings",
    "OPOO_HOME": str(options.work / "empty"),
    "OPOO_TIME_ZONE": "Asia/Tokyo",
}
django.setup()

from benchmarks import datasets, indexing, memory_usage, quality, search_latency  # noqa: E402


def print_result(part: str, measurements: dict[str, object]) -> None:
    print(json.dumps({"part": part, **measurements}), flush=True)


if "sets" in options.only:
    for set_directory, budget in options.sets:
        print_result("sets", quality.measure_labeled_set(Path(set_directory), int(budget)))
if options.bulk:
    builder = datasets.Datasets(options.bulk, options.work.absolute())
    benchmarks_by_part = {
        "home": lambda: quality.measure_home_set(builder.build_default_dataset()),
        "search": lambda: search_latency.measure_warm_search(builder.build_default_dataset()),
        "cold": lambda: search_latency.measure_cold_search(builder.build_default_dataset()),
        "embedding": lambda: indexing.measure_embedding(builder),
        "memory": lambda: memory_usage.measure_memory_usage(builder.build_default_dataset()),
        "ingest": lambda: indexing.measure_keyword_indexing(builder),
        "million": lambda: search_latency.measure_warm_search(builder.build_million_dataset()),
        "ingest-million": lambda: indexing.measure_keyword_indexing(
            builder, 10 * datasets.DEFAULT_MESSAGE_COUNT
        ),
    }
    for part, run_benchmark in benchmarks_by_part.items():
        if part in options.only:
            print_result(part, run_benchmark())
