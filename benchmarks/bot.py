"""Time the bot under `serve`, against the fake Discord and Claude, which respond immediately.

python -m benchmarks.bot [--home DIRECTORY] [--members N] [--channels N] [--missed N]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import opoo  # noqa: F401  Selects the SQLite build.
from tests.fakes.claude import FakeClaude, MessageResponse, make_text_response
from tests.fakes.discord import FakeDiscord

MANAGE_PATH = Path(__file__).parent.parent / "manage.py"
TOPICS = ["旅行の宿", "先週の映画", "歯医者の予約", "好きな食べ物", "仕事の締め切り", "my sister's birthday"]
QUESTIONS = [
    template.format(topic)
    for template in ("{}の件どうなった?", "{}について何を話した?", "What about {}?")
    for topic in TOPICS
]
BACKLOG_SIZE = 20_000


@contextmanager
def run_server(env: dict[str, str]) -> Iterator[None]:
    command = [sys.executable, str(MANAGE_PATH), "serve", "--port", "0"]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def execute_sql(data_directory: Path, sql: str) -> list[Any]:
    with (
        closing(sys.modules["sqlite3"].connect(data_directory / "opoo.sqlite3", timeout=20)) as database,
        database,
    ):
        return list(database.execute(sql))


class LatencyProbe:
    def __init__(self, discord: FakeDiscord, claude: FakeClaude) -> None:
        self.discord = discord
        self.channel = discord.create_channel("private", visible_to=[discord.owner])
        self.request_times: list[float] = []
        claude.chat_handler = self._record_request

    def _record_request(self, request: dict[str, Any]) -> MessageResponse:
        self.request_times.append(time.perf_counter())
        return make_text_response("OK")

    def measure_latency(self, question: str = QUESTIONS[0]) -> float:
        """Send `question` and return the milliseconds until Claude receives the request."""
        self.request_times.clear()
        reply_count = len(self.discord.get_bot_messages(self.channel))
        started_at = time.perf_counter()
        self.discord.send_message(self.discord.owner, self.channel, question, mention=True)
        self.discord.wait_until(
            lambda: len(self.discord.get_bot_messages(self.channel)) > reply_count, timeout=600
        )
        latency_ms = (self.request_times[0] - started_at) * 1000
        time.sleep(0.3)
        return latency_ms

    def print_latencies(self, label: str) -> None:
        latencies = list(map(self.measure_latency, QUESTIONS))
        median = statistics.median(latencies)
        print(f"{label}: median {median:.0f} ms, worst of {len(latencies)} {max(latencies):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--home", type=Path, help="a data directory to measure a copy of (default: an empty one)"
    )
    for name, default in {"members": 3, "channels": 10, "missed": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()

    with (
        FakeDiscord() as discord,
        FakeClaude() as claude,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        data_directory = Path(temporary_directory, "home")
        if options.home:
            shutil.copytree(options.home, data_directory, ignore=shutil.ignore_patterns("*.sock", "backups"))
        env = os.environ | discord.get_environment() | claude.env | {"OPOO_HOME": str(data_directory)}
        for index in range(options.members):
            discord.add_user(f"member{index}")
        public_channel, *_other_channels = [
            discord.create_channel(f"channel{index}") for index in range(options.channels)
        ]
        probe = LatencyProbe(discord, claude)

        with run_server(env):
            discord.wait_until(lambda: discord.session, timeout=600)
            time.sleep(10)  # for the rest of `serve` to start
            print(f"first message to request: {probe.measure_latency():.0f} ms")
            probe.print_latencies("message to request")
            discord.add_user("newcomer")
            print(f"right after a member joins: {probe.measure_latency():.0f} ms")
        for index in range(options.missed):
            discord.send_message(discord.owner, public_channel, f"来月の旅行、宿は{index}泊・朝食付きで")
        [(initial_count,)] = execute_sql(data_directory, "SELECT count(*) FROM memory_vector")
        execute_sql(
            data_directory,
            f"DELETE FROM memory_vector WHERE id IN (SELECT id FROM memory_vector LIMIT {BACKLOG_SIZE})",
        )
        with run_server(env):
            print(f"start, catch up and request: {probe.measure_latency() / 1000:.1f} s")
            if initial_count > BACKLOG_SIZE:
                time.sleep(10)
                probe.print_latencies("while a backlog is embedded")
                [(final_count,)] = execute_sql(data_directory, "SELECT count(*) FROM memory_vector")
                embedded_count = final_count - initial_count + BACKLOG_SIZE
                print(f"meanwhile, {embedded_count} of {BACKLOG_SIZE} chunks were embedded")


if __name__ == "__main__":
    main()
