import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from memory.models import Message
from tests.web.helpers import open_socket

SOCKET_PATHS = ["/ws/changes/", "/ws/chat/"]


@pytest.mark.parametrize("path", SOCKET_PATHS)
def test_socket_requires_login_and_same_origin(server_url, owner_client, path):
    with open_socket(server_url, path, owner_client) as socket:
        assert socket.response.status_code == 101
    for client, origin in [
        (None, ""),
        (owner_client, None),
        (owner_client, "https://example.com"),
        (owner_client, "http://127.0.0.1:1"),
    ]:
        with pytest.raises(InvalidStatus, match="403"), open_socket(server_url, path, client, origin):
            pass


def test_sockets_close_after_logout(server_url, owner_client):
    with (
        open_socket(server_url, SOCKET_PATHS[0], owner_client) as changes_socket,
        open_socket(server_url, SOCKET_PATHS[1], owner_client) as chat_socket,
    ):
        changes_socket.recv(20)
        owner_client.post("/logout/")
        chat_socket.send('{"text": "still there?"}')
        for socket in (changes_socket, chat_socket):
            with pytest.raises(ConnectionClosed):
                socket.recv(20)
    assert not Message.objects.exists()
