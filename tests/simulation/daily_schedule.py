"""Advance the clock through the phases of a day, and run the user actions and worker ticks of each."""

import datetime as dt
from random import Random

from django.utils import timezone

from memory.storage.migrate import prepare_database
from memory.utils.dates import ONE_DAY
from tests.simulation import shared_state
from tests.simulation.scenario_generator import ScenarioGenerator
from tests.simulation.server_process import ServerProcess

# In Helsinki, 03:00, when dreaming is due, is skipped on DST_START_DATE and repeated on DST_END_DATE.
DST_START_DATE = dt.date(2027, 3, 28)
DST_END_DATE = dt.date(2027, 10, 31)
ONE_HOUR = dt.timedelta(hours=1)
MIN_ACTIONS_PER_DAY = 2
MAX_ACTIONS_PER_DAY = 14
NIGHT_MESSAGE_PROBABILITY = 0.3
# Two diary calls and two dreaming calls for each of four audiences, plus three routines.
MAX_JOB_CALLS_PER_DAY = 4 * 4 + 3


def get_start_date(day_count, seed):
    """Return the date that centers the simulation on the end of DST for an odd `seed`, else on its start."""
    transition_date = DST_END_DATE if seed % 2 else DST_START_DATE
    return transition_date - ONE_DAY * (day_count // 2)


def build_local_datetime(date, iso_time):
    return timezone.make_aware(dt.datetime.combine(date, dt.time.fromisoformat(iso_time)))


class Simulation:
    def __init__(self, seed, start_date, discord, claude):
        self.random = Random(seed)
        self.start_date = start_date
        self.current_date = start_date
        self.discord = discord
        self.claude = claude
        self.server = ServerProcess(discord, claude)
        self.scenario = ScenarioGenerator(self.random, discord, claude, self.server)

    def start(self):
        self.set_time("06:00")
        prepare_database()
        self.server.start()
        self.server.wait_until_bot_idle()
        self.scenario.create_initial_data()

    def set_time(self, iso_time, day_offset=0):
        """Move the clock to the local time `iso_time`, `day_offset` days after `current_date`."""
        self._move_clock(build_local_datetime(self.current_date + ONE_DAY * day_offset, iso_time))

    def _move_clock(self, new_time):
        shared_state.set_simulated_time(new_time)
        self.discord.nonces.clear()  # Discord keeps a nonce for only a few minutes.

    def run_tick(self):
        """Run the due jobs if the server is running, and wait for their posts if the bot is online."""
        if self.server.process:
            self.server.run_tick()
            if not self.discord.is_bot_offline:
                self.server.wait_until_outbox_empty()

    def advance_hours(self, hours, tick_interval=ONE_HOUR):
        for _ in range(ONE_HOUR * hours // tick_interval):
            self._move_clock(shared_state.get_simulated_time() + tick_interval)
            self.run_tick()

    def run_morning(self):
        """Run the 07:00 routines."""
        self.set_time("07:01")
        self.run_tick()
        self.discord.max_api_calls += MAX_JOB_CALLS_PER_DAY

    def run_daytime(self):
        """Run random user actions between 08:00 and 22:00."""
        action_count = self.random.randint(MIN_ACTIONS_PER_DAY, MAX_ACTIONS_PER_DAY)
        for minute_of_day in sorted(self.random.sample(range(8 * 60, 22 * 60), action_count)):
            hour, minute = divmod(minute_of_day, 60)
            self.set_time(f"{hour:02}:{minute:02}")
            self.scenario.run_random_action()

    def run_evening(self):
        """Run the 22:00 diary job."""
        self.set_time("22:01")
        self.run_tick()

    def run_night(self):
        """Send messages on either side of midnight, then run a tick every hour until 04:00."""
        for iso_time, day_offset in (("22:30", 0), ("00:30", 1)):
            if self.current_date == self.start_date or self.random.random() < NIGHT_MESSAGE_PROBABILITY:
                self.set_time(iso_time, day_offset)
                self.scenario.send_statement()
                self.scenario.wait_for_replies()
        self.set_time("02:01", day_offset=1)
        self.advance_hours(3 if self.current_date + ONE_DAY == DST_END_DATE else 2)

    def run_day(self):
        self.run_morning()
        self.run_daytime()
        self.run_evening()
        self.run_night()

    def run_day_without_messages(self):
        self.run_morning()
        self.run_evening()
        self.set_time("04:01", day_offset=1)
        self.run_tick()
