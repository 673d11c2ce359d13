"""The MCP client, which offers the tools of the owner's servers to Claude."""
