"""Load mcp.json. Server entries contain commands and secrets, so they are not stored in the database."""

from pathlib import Path
from typing import Annotated, Literal, Self

from django.utils.translation import gettext as _
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from memory.health import ProblemKey, clear_problem, report_problem
from memory.models import Conversation
from memory.utils.errors import ApplicationError
from memory.utils.keys import build_discord_key
from memory.utils.paths import get_mcp_config_path


class ServerConfig(BaseModel):
    # Reject a misspelled or unsupported key, such as `disabledTools`, or the owner would assume that it applies.
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "sse"] | None = None
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False
    timeout: float = Field(30, gt=0, le=600)
    auto_approve: list[str] = []
    also_in: list[str] = []
    for_guests: bool = False

    @model_validator(mode="after")
    def _validate_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        return self

    def is_shared_with(self, conversation: Conversation) -> bool:
        """Return True if `also_in` has the key or Discord id of `conversation`.

        Names never match, because a guest can give a thread any name.
        """
        return any(conversation.key in (entry, build_discord_key(entry)) for entry in self.also_in)


class ConfigFile(BaseModel):
    servers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,30}$")], ServerConfig] = Field(
        alias="mcpServers"
    )


def load_server_configs() -> dict[str, ServerConfig]:
    """Return the enabled servers by name. If the file is invalid, report a problem and return none.

    Every turn calls this, and must still produce a reply when the file is invalid.
    """
    path = get_mcp_config_path()
    try:
        configs = _parse_config_file(path) if path.exists() else {}
    except (ApplicationError, OSError) as error:
        report_problem(ProblemKey.MCP_CONFIG, str(error), _("No MCP server is used until that is put right."))
        return {}
    clear_problem(ProblemKey.MCP_CONFIG)
    return {name: config for name, config in configs.items() if not config.disabled}


def _parse_config_file(path: Path) -> dict[str, ServerConfig]:
    if path.stat().st_mode & 0o077:
        raise ApplicationError(_("Others may open %(path)s; run `chmod 600` on it.") % {"path": path})
    try:
        return ConfigFile.model_validate_json(path.read_bytes()).servers
    except ValidationError as error:
        # Report only the location and the message: `str(error)` quotes the value, which may be a secret.
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        reason = f"{location} {first_error['msg']}".strip()
        raise ApplicationError(
            _("%(path)s cannot be read: %(reason)s.") % {"path": path, "reason": reason}
        ) from None
