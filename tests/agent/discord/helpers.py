from memory.models import Message


def get_stored_texts():
    return list(Message.objects.chronological().values_list("text", flat=True))


def get_bot_texts(discord, channel):
    return [message.text for message in discord.get_bot_messages(channel)]


def get_bot_cards(discord, channel):
    """Return the bot's messages in `channel` that have buttons."""
    return [message for message in discord.get_bot_messages(channel) if message.buttons]


def build_interaction_metadata(user):
    """Return the payload that marks a message as an app's response to a command from `user`."""
    return {"id": "1", "type": 2, "user": user.to_payload(), "authorizing_integration_owners": {}}
