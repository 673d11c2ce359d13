"""Run manage.py with Django's clock shifted by the number of seconds in the file $CLOCK_OFFSET_PATH.

The file is read at every call, so a test can move the clock of the worker and of its forked processes.
"""

import datetime as dt
import os
import runpy
import threading
import time
from pathlib import Path

from django.utils import timezone

# django-q2 reads its Schedule rows only every 30 seconds, and polls its queue every 2.
WAIT_DIVISOR = 30


def get_shifted_time():
    offset_seconds = float(Path(os.environ["CLOCK_OFFSET_PATH"]).read_text())
    return dt.datetime.now(dt.UTC) + dt.timedelta(seconds=offset_seconds)


if __name__ == "__main__":
    real_sleep, real_wait = time.sleep, threading.Event.wait
    time.sleep = lambda seconds: real_sleep(seconds / WAIT_DIVISOR)
    threading.Event.wait = lambda event, timeout=None: real_wait(event, timeout and timeout / WAIT_DIVISOR)
    timezone.now = get_shifted_time
    runpy.run_path("manage.py", run_name="__main__")
