import discord
import yarl


def redirect_client(url):
    """Patch discord.py in this process to connect to `url`. The library has no setting for it."""
    discord.http.Route.BASE = f"{url}/api/v10"
    discord.gateway.DiscordWebSocket.DEFAULT_GATEWAY = yarl.URL(url).with_scheme("ws") / "gateway"
