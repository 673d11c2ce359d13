import json
from argparse import ArgumentParser
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder

from agent.status import format_status, get_status
from memory.management.base import DataCommand


class Command(DataCommand):
    help = "Show the model, counts, jobs, and every problem with its fix."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true")

    def handle(self, *args: Any, **options: Any) -> str:
        if options["json"]:
            return json.dumps(get_status(), cls=DjangoJSONEncoder, ensure_ascii=False, indent=2)
        return format_status()
