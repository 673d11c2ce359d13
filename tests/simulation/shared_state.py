"""State that all processes share: the simulation directory, the clock, and the bot's idle status."""

import datetime as dt
import mmap
import os
import struct
from enum import IntEnum
from functools import cache
from pathlib import Path

from django.utils import timezone

from tests.simulation.patching import patch_attribute


class Slot(IntEnum):
    """An index into `get_shared_values()`."""

    CLOCK_OFFSET_SECONDS = 0
    BOT_IDLE_TIME = 1  # time.monotonic() when the bot was last idle
    BOT_IDLE_SEQUENCE = 2  # the sequence number of the last gateway event that it had received by then


def get_simulation_directory():
    return Path(os.environ["SIMULATION_DIRECTORY"])


def get_trigger_directory():
    """Return the directory of trigger files. An instrumented process injects a fault if its file exists."""
    return get_simulation_directory() / "triggers"


@cache
def get_shared_values():
    """Return an array of floats in shared memory, which stays writable during the `disk-full` fault."""
    with (get_simulation_directory() / "shared-values").open("a+b") as file:
        file.truncate(len(Slot) * struct.calcsize("d"))
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


def get_simulated_time():
    return dt.datetime.now(dt.UTC) + dt.timedelta(seconds=get_shared_values()[Slot.CLOCK_OFFSET_SECONDS])


def set_simulated_time(new_time):
    """Move the clock to `new_time`, from which it keeps running at real speed."""
    get_shared_values()[Slot.CLOCK_OFFSET_SECONDS] += (new_time - get_simulated_time()).total_seconds()


def install_clock():
    """Patch `timezone.now`, the only clock that opoo and django-q2 read. Call before any model is imported."""
    patch_attribute(timezone, "now", get_simulated_time)
