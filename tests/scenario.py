"""The people and conversations that tests share. Each conversation has a different set of readers."""

import datetime as dt
from uuid import uuid4

from asgiref.sync import async_to_sync
from django.utils import timezone

from agent.chat.reply import answer_messages
from memory.models import Conversation, Message, Person
from memory.services.conversations import set_readers, upsert_conversation, upsert_person
from memory.services.messages import store_message


def parse_local_time(text):
    timestamp = dt.datetime.fromisoformat(text)
    return timestamp if timestamp.tzinfo else timezone.make_aware(timestamp)


def generate_reply(message, **options):
    """Return the agent's `Reply` to a stored message."""
    return async_to_sync(answer_messages)(message.conversation, [message], **options)


class Scenario:
    def __init__(self):
        self.owner = Person.get_owner()
        self.assistant = Person.get_assistant()
        self.partner = upsert_person("test:partner", "partner", Person.Role.ALLOWED)
        self.stranger = upsert_person("test:stranger", "stranger")
        self.dm = self.create_conversation("dm", kind=Conversation.Kind.DM)
        self.travel = self.create_conversation("travel")
        self.study = self.create_conversation("study")
        self.family = self.create_conversation("family", self.partner)
        self.lobby = self.create_conversation("lobby", self.partner, self.stranger)

    def create_conversation(self, name, *guests, **fields):
        conversation = upsert_conversation(f"test:{name}", name=name, **fields)
        set_readers(conversation, [self.owner, *guests])
        return conversation

    def create_message(self, conversation, text, *, author=None, sent_at=None, **fields):
        return store_message(
            Message(
                key=f"test:{uuid4()}",
                conversation=conversation,
                author=author or self.owner,
                text=text,
                sent_at=parse_local_time(sent_at) if sent_at else timezone.now(),
                **fields,
            )
        )
