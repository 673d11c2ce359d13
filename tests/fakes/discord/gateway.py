"""The gateway websocket: identify, resume, heartbeats and member requests."""

import json

from aiohttp import web

from .guild_state import CONTENT_INTENT, MEMBERS_INTENT

HEARTBEAT, IDENTIFY, RESUME, REQUEST_MEMBERS, INVALID_SESSION, HELLO, HEARTBEAT_ACK = 1, 2, 6, 8, 9, 10, 11
PRESENCES_INTENT = 1 << 8


class Gateway:
    def __init__(self, fake):
        self.fake = fake
        self.socket = None
        self.sent_count = 0

    async def handle_connection(self, request):
        await self.fake.reachable.wait()
        if status := self.fake.injected_errors.get(("GET", "^gateway")):
            return web.Response(status=status)
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": HELLO, "d": {"heartbeat_interval": 41250}})
        async for frame in socket:
            payload = json.loads(frame.data)
            await self.handle_frame(socket, payload["op"], payload["d"])
        if self.socket is socket:
            self.socket = None
        return socket

    async def handle_frame(self, socket, opcode, data):
        if opcode == HEARTBEAT:
            await socket.send_json({"op": HEARTBEAT_ACK})
        elif opcode == IDENTIFY:
            await self.handle_identify(socket, data["token"], data["intents"])
        elif opcode == RESUME and self.fake.session is None:
            await socket.send_json({"op": INVALID_SESSION, "d": False})
        elif opcode == RESUME:
            self.socket = socket
            self.sent_count = data["seq"]
            self.fake.emit_event("RESUMED", {})
        elif opcode == REQUEST_MEMBERS:
            chunk = {"guild_id": data["guild_id"], "nonce": data.get("nonce"), "chunk_count": 1}
            members = [user.to_member_payload() for user in self.fake.members]
            self.fake.emit_event("GUILD_MEMBERS_CHUNK", chunk | {"members": members}, MEMBERS_INTENT)

    async def handle_identify(self, socket, token, intents):
        fake = self.fake
        if token != fake.token:
            await socket.close(code=4004)
            return
        if intents & (MEMBERS_INTENT | CONTENT_INTENT | PRESENCES_INTENT) & ~fake.privileged_intents:
            await socket.close(code=4014)
            return
        self.socket = socket
        self.sent_count = 0
        fake.intents = intents
        fake.session = []
        is_bot_member = fake.bot in fake.members
        ready_payload = {
            "user": fake.bot.to_payload(),
            "guilds": [{"id": str(fake.guild_id), "unavailable": True}] if is_bot_member else [],
            "session_id": "session",
            "resume_gateway_url": fake.url.replace("http", "ws") + "/gateway",
        }
        fake.emit_event("READY", ready_payload)
        if is_bot_member:
            fake.emit_event("GUILD_CREATE", fake.serialize_guild() | {"unavailable": False})

    async def flush_events(self):
        while self.socket is not None and self.sent_count < len(self.fake.session or []):
            self.sent_count += 1
            try:
                await self.socket.send_json(self.fake.session[self.sent_count - 1])
            except ConnectionError:
                return

    async def disconnect(self):
        socket, self.socket = self.socket, None
        if socket is not None:
            await socket.close(code=4000)
