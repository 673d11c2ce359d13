"""Run the real `opoo serve` through simulated days, against a fake Discord and Claude on loopback."""

import argparse
import os
import shutil
import sys
import tempfile

import django

from opoo.config import ENVIRONMENT_VARIABLES
from tests.simulation import shared_state


def main():
    parser = build_parser()
    options = parser.parse_args()
    simulation_directory = tempfile.mkdtemp(prefix="simulation-")
    configure_django(simulation_directory, options.mutations)

    # These modules import Django models.
    from tests.simulation.faults import FAULTS
    from tests.simulation.mutations import MUTATIONS
    from tests.simulation.runner import run_simulation

    for option, names, choices in [
        ("--faults", options.faults, FAULTS),
        ("--mutations", options.mutations, MUTATIONS),
    ]:
        if unknown_names := [name for name in names if name not in choices]:
            shutil.rmtree(simulation_directory)
            parser.error(f"unknown {option}: {', '.join(unknown_names)} (choose from {', '.join(choices)})")

    passed = run_simulation(options.days, options.seed, options.faults or list(FAULTS))
    if not passed and not options.mutations:
        sys.exit(f"The data directory and the log are in {simulation_directory}.")
    shutil.rmtree(simulation_directory)
    sys.exit(0 if passed else 1)


def build_parser():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--days", type=int, default=90, help="number of days to simulate (default: 90)")
    parser.add_argument("--seed", type=int, default=1, help="seed of the events and faults (default: 1)")
    parser.add_argument(
        "--faults", nargs="+", default=[], metavar="FAULT", help="faults to inject (default: all)"
    )
    parser.add_argument(
        "--mutations",
        nargs="+",
        default=[],
        metavar="CHECK",
        help="patch a bug into opoo for each of these checks to detect",
    )
    return parser


def configure_django(simulation_directory, mutation_names):
    """Set the environment that the server inherits, and set up Django on the simulated clock."""
    for variable in ENVIRONMENT_VARIABLES.values():
        os.environ.pop(variable, None)
    os.environ |= {
        "SIMULATION_DIRECTORY": simulation_directory,
        "SIMULATION_MUTATIONS": " ".join(mutation_names),
        "DJANGO_SETTINGS_MODULE": "opoo.settings",
        "OPOO_HOME": f"{simulation_directory}/data",
        "OPOO_TIME_ZONE": "Europe/Helsinki",
        "OPOO_LANGUAGE": "en",
        "OPOO_EMBEDDING_MODEL": "granite",
        "NO_PROXY": "127.0.0.1,localhost",
    }
    shared_state.install_clock()
    django.setup()


main()
