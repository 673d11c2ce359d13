"""Score what opoo remembers from multi-day conversations, against any Messages API endpoint.

Each scenario runs in its own process and temporary data directory.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import django

from benchmarks.evaluation.report import ScenarioReport, format_scenario_report, format_summary
from benchmarks.evaluation.scenarios import DEFAULT_SCENARIOS_PATH, Scenario, load_scenarios


def evaluate_scenario(timeout: float | None, scenario: Scenario) -> ScenarioReport:
    report = ScenarioReport(scenario.name)
    with tempfile.TemporaryDirectory() as data_directory:
        os.environ |= {
            "OPOO_HOME": data_directory,
            "OPOO_LANGUAGE": scenario.language,
            "DJANGO_SETTINGS_MODULE": "opoo.settings",
        }
        django.setup()
        try:
            _fill_report(report, scenario, timeout)
        except Exception:  # One scenario's failure must not discard the paid results of the others.
            report.error = traceback.format_exc(limit=-3, chain=False)
    return report


def _fill_report(report: ScenarioReport, scenario: Scenario, timeout: float | None) -> None:
    from agent.llm import client
    from agent.models import ApiCall
    from benchmarks.evaluation.playback import Playback
    from benchmarks.evaluation.scoring import score_scenario

    client.CHAT_TIMEOUT_SECONDS = timeout or client.CHAT_TIMEOUT_SECONDS
    playback = Playback(scenario)
    try:
        outcomes = playback.play_days()
    finally:
        report.trace = playback.trace
        report.call_counts.update(ApiCall.objects.values_list("purpose", flat=True))
    try:
        report.results = score_scenario(scenario, outcomes)
    finally:
        report.call_counts["judge"] = ApiCall.objects.count() - report.call_counts.total()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, default=DEFAULT_SCENARIOS_PATH, help="a scenario file")
    parser.add_argument("--only", action="append", metavar="NAME", help="run this scenario; can be repeated")
    parser.add_argument("--check", action="store_true", help="validate the file, and make no model call")
    parser.add_argument("--jobs", type=int, default=2, help="how many scenarios run at once")
    parser.add_argument("--timeout", type=float, help="seconds for a chat call, if the endpoint is slow")
    options = parser.parse_args()
    try:
        scenarios = load_scenarios(options.path)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {options.path}: {error}")
    if options.only:
        if unknown_names := set(options.only) - {scenario.name for scenario in scenarios}:
            parser.error(f"{options.path} has no scenario named {', '.join(sorted(unknown_names))}")
        scenarios = [scenario for scenario in scenarios if scenario.name in options.only]
    if options.check:
        print(f"Valid scenarios: {len(scenarios)}")
        return
    if not os.environ.get("ANTHROPIC_API_KEY"):
        sys.exit("ANTHROPIC_API_KEY is not set. The evaluation makes paid model calls.")
    reports = []
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=1) as pool:
        for report in pool.imap_unordered(partial(evaluate_scenario, options.timeout), scenarios):
            reports.append(report)
            print(format_scenario_report(report), flush=True)
    print(f"\n{format_summary(reports)}")
    if any(report.error for report in reports):
        sys.exit(1)


if __name__ == "__main__":
    main()
