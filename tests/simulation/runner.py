"""Run a simulation and print the results of its checks."""

import sys

from memory.models import Chunk, DiaryLine, Memory, Message
from memory.utils.dates import ONE_DAY
from tests.fakes.claude import serialize_request
from tests.simulation import shared_state
from tests.simulation.checks import CHECKS, TRACEBACK_PATTERN
from tests.simulation.daily_schedule import Simulation, build_local_datetime, get_start_date
from tests.simulation.echo_claude import EchoClaude
from tests.simulation.faults import FAULTS, build_fault_schedule
from tests.simulation.recording_discord import RecordingDiscord
from tests.simulation.server_process import SimulationTimeoutError

MAX_PRINTED_VIOLATIONS = 5


def run_simulation(day_count, seed, fault_names):
    """Simulate `day_count` days, and return whether every check passed."""
    start_date = get_start_date(day_count, seed)
    shared_state.set_simulated_time(build_local_datetime(start_date, "05:00"))
    with RecordingDiscord(clock=shared_state.get_simulated_time) as discord, EchoClaude(discord) as claude:
        simulation = Simulation(seed, start_date, discord, claude)
        try:
            run_days(simulation, build_fault_schedule(simulation.random, fault_names, day_count))
        except SimulationTimeoutError as error:
            print(f"Aborted on {simulation.current_date}: {error}")
            # A process that fails at startup, as on a patch of a missing name, causes a timeout.
            print_violations(sorted(set(TRACEBACK_PATTERN.findall(simulation.server.log_text))))
            return False
        finally:
            simulation.server.stop()
            save_logs(simulation)
    print_statistics(simulation)
    return run_checks(simulation)


def run_days(simulation, fault_schedule):
    simulation.start()
    for day_index, fault_name in enumerate(fault_schedule):
        if day_index == 1:  # The first day with an earlier diary. Even a short run must have a rewrite.
            simulation.scenario.rewrite_day()
        print(simulation.current_date, fault_name or "", file=sys.stderr)
        run_day = FAULTS[fault_name] if fault_name else Simulation.run_day
        run_day(simulation)
        simulation.current_date += ONE_DAY
    simulation.server.wait_for(
        "every chunk to have a vector", lambda: not Chunk.objects.filter(vectors=None).exists()
    )


def save_logs(simulation):
    directory = shared_state.get_simulation_directory()
    (directory / "log").write_text(simulation.server.log_text)
    (directory / "requests.jsonl").write_text("\n".join(map(serialize_request, simulation.claude.requests)))


def print_statistics(simulation):
    counts = {
        "messages": Message.objects.count(),
        "diary lines": DiaryLine.objects.count(),
        "memories": Memory.objects.count(),
        "forgotten markers": len(simulation.discord.forgotten_markers),
        "forgotten lines": len(simulation.discord.forgotten_line_markers),
        "API calls": len(simulation.claude.requests),
        **simulation.discord.coverage_counts,
    }
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))


def run_checks(simulation):
    """Print the result of each check, and return whether all passed."""
    all_passed = True
    for name, check in CHECKS.items():
        violations = [*simulation.discord.violations[name], *check(simulation)]
        print(f"{'FAILED' if violations else 'ok':6} {name:10} {check.__doc__}")
        print_violations(violations)
        all_passed &= not violations
    return all_passed


def print_violations(violations):
    for violation in violations[:MAX_PRINTED_VIOLATIONS]:
        print(f"         - {violation}")
    if len(violations) > MAX_PRINTED_VIOLATIONS:
        print(f"         - and {len(violations) - MAX_PRINTED_VIOLATIONS} more")
