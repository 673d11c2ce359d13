import re
import subprocess
import sys

import pytest

from tests.conftest import PROJECT_ROOT
from tests.simulation.checks import CHECKS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the disk-full fault needs prlimit")

# One fault of each kind. `make simulate` injects all of them.
SAMPLE_FAULTS = [
    "claude-529",
    "claude-malformed",
    "gateway-new-session",
    "server-downtime",
    "disk-full",
    "concurrent-replies",
    "kill-bot-reply-sent",
    "kill-worker-diary",
    "kill-worker-idle",
]


def run_simulation_command(*arguments):
    """Run the simulation in a subprocess, and return "ok" or "FAILED" by check name."""
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    result = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, text=True)
    print(result.stdout, result.stderr)
    return {name: status for status, name in re.findall(r"(?m)^(ok|FAILED) +(\w+)", result.stdout)}


def test_simulation_passes_every_check_with_sample_faults():
    statuses = run_simulation_command("--days", "14", "--faults", *SAMPLE_FAULTS)
    assert statuses == dict.fromkeys(CHECKS, "ok")


def test_simulation_fails_every_check_with_all_mutations():
    statuses = run_simulation_command(
        "--days", "4", "--faults", "claude-529", "gateway-new-session", "--mutations", *CHECKS
    )
    assert statuses == dict.fromkeys(CHECKS, "FAILED")
