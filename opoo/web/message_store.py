"""Store the messages of the web chat, a conversation whose only reader is the owner."""

from uuid import uuid4

from django.db import transaction
from django.utils.translation import gettext as _

from agent.models import Reply
from agent.services.replies import link_reply_messages
from memory.models import Conversation, Message, Person, Settings
from memory.services.conversations import set_readers, upsert_conversation, upsert_person
from memory.services.messages import store_message
from memory.utils.errors import ApplicationError

CONVERSATION_KEY = "web:chat"
MAX_QUESTION_LENGTH = 50_000


def get_chat_conversation() -> Conversation | None:
    """Return the conversation of the web chat, or None before its first message."""
    return Conversation.objects.filter(key=CONVERSATION_KEY).first()


def store_question(text: str) -> Message:
    """Store `text` as the owner's message. Raise ApplicationError if it is blank or too long."""
    if not text.strip() or len(text) > MAX_QUESTION_LENGTH:
        raise ApplicationError(
            _("A message needs between 1 and %(limit)d characters.") % {"limit": MAX_QUESTION_LENGTH}
        )
    owner = Person.get_owner()
    conversation = upsert_conversation(CONVERSATION_KEY, name=_("Web chat"), kind=Conversation.Kind.WEB)
    set_readers(conversation, [owner])
    question = _store_chat_message(conversation, owner, text)
    assert question
    return question


@transaction.atomic
def store_reply_message(reply: Reply) -> None:
    """Store `reply.text` as the assistant's message, and link it to `reply` unless that has been deleted."""
    assistant = upsert_person(Person.get_assistant().key, Settings.load().name)
    message = _store_chat_message(reply.conversation, assistant, reply.text)
    if message and Reply.objects.filter(pk=reply.pk).exists():
        link_reply_messages(reply, [message])


def _store_chat_message(conversation: Conversation, author: Person, text: str) -> Message | None:
    return store_message(Message(key=f"web:{uuid4()}", conversation=conversation, author=author, text=text))
