"""On import, set up Django on a temporary copy of the data directory in `sys.argv[1]`."""

import os
import shutil
import sys
import tempfile

import django

TEMPORARY_COPY = tempfile.TemporaryDirectory()
shutil.copytree(sys.argv[1], TEMPORARY_COPY.name, ignore=shutil.ignore_patterns("*.sock"), dirs_exist_ok=True)
os.environ |= {"OPOO_HOME": TEMPORARY_COPY.name, "DJANGO_SETTINGS_MODULE": "opoo.settings"}
django.setup()
