"""Redirect discord.py at start-up in processes that run with `FakeDiscord.get_environment()`."""

import os
import runpy
import sys
from pathlib import Path

if {"runbot", "runweb"} & set(sys.orig_argv):
    redirect_globals = runpy.run_path(str(Path(__file__).parent.parent / "redirect.py"))
    redirect_globals["redirect_client"](os.environ["FAKE_DISCORD_URL"])
