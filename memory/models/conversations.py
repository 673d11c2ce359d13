"""People, conversations and messages, and the audiences derived from them."""

import datetime as dt
from collections.abc import Iterable
from functools import cached_property
from typing import Self

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from memory.utils.dates import ONE_DAY, get_day_start
from memory.utils.text import collapse_whitespace, truncate_text


class Audience(models.Model):
    """The people who can read all of a set of source conversations.

    A row stores conversation ids, not people, so its members change when the readers of a source do.
    """

    OWNER = "owner"
    EVERYONE = "everyone"
    # Follows the id of a conversation whose `extended_audience` does not count.
    DIRECT_ONLY_SUFFIX = "!"

    # OWNER, EVERYONE, or sorted conversation ids such as "3,17" or "3!,17".
    key = models.TextField(_("identifier"), unique=True, editable=False)
    name = models.TextField(_("name"), blank=True, editable=False)

    class Meta:
        verbose_name = _("audience")
        verbose_name_plural = _("audiences")

    def __str__(self) -> str:
        labels = {self.OWNER: gettext("Only you"), self.EVERYONE: gettext("Everyone")}
        return labels.get(self.key, self.name)

    @classmethod
    def get_owner_only(cls) -> "Audience":
        return cls.objects.get_or_create(key=cls.OWNER)[0]

    @classmethod
    def get_everyone(cls) -> "Audience":
        return cls.objects.get_or_create(key=cls.EVERYONE)[0]

    @classmethod
    def get_or_create_for_sources(
        cls,
        conversation_ids: Iterable[int] = (),
        audiences: Iterable["Audience"] = (),
        direct_only_ids: Iterable[int] = (),
    ) -> "Audience":
        """Return the intersection of `audiences` and the readers of `conversation_ids`.

        If both are empty, return the owner-only audience. For the conversations that are also in
        `direct_only_ids`, only their own readers count, and not their `extended_audience`.
        """
        audiences = list(audiences)
        if any(audience.key == cls.OWNER for audience in audiences):
            return cls.get_owner_only()
        source_ids = set(conversation_ids).union(*(audience.conversation_ids for audience in audiences))
        if not source_ids:
            return cls.get_everyone() if audiences else cls.get_owner_only()
        direct_ids = set(direct_only_ids).union(*(audience.direct_only_ids for audience in audiences))
        key = ",".join(
            f"{pk}{cls.DIRECT_ONLY_SUFFIX if pk in direct_ids else ''}" for pk in sorted(source_ids)
        )
        name = ", ".join(map(str, Conversation.objects.filter(pk__in=source_ids)))
        return cls.objects.get_or_create(key=key, defaults={"name": name})[0]

    @cached_property
    def conversation_ids(self) -> frozenset[int]:
        parts = self.key.replace(self.DIRECT_ONLY_SUFFIX, "").split(",")
        return frozenset(int(part) for part in parts if part.isdecimal())

    @cached_property
    def direct_only_ids(self) -> frozenset[int]:
        """The `conversation_ids` whose `extended_audience` does not count."""
        suffix = self.DIRECT_ONLY_SUFFIX
        return frozenset(
            int(part.removesuffix(suffix)) for part in self.key.split(",") if part.endswith(suffix)
        )


class Person(models.Model):
    """An author of messages or a reader of conversations, whether human or bot."""

    class Role(models.TextChoices):
        OWNER = "owner", _("Owner")
        ASSISTANT = "assistant", _("The assistant")
        ALLOWED = "allowed", _("May talk to the assistant")
        GUEST = "guest", _("Guest")
        OWN_BOT = "own_bot", _("Your own bot")
        BOT = "bot", _("Somebody else's bot")

    # These roles may read everything, so they never narrow an audience.
    TRUSTED_ROLES = (Role.OWNER, Role.ASSISTANT, Role.OWN_BOT)
    BOT_ROLES = (Role.OWN_BOT, Role.BOT)

    # The two built-in rows are keyed by their roles.
    OWNER_KEY = Role.OWNER.value
    ASSISTANT_KEY = Role.ASSISTANT.value

    # OWNER_KEY, ASSISTANT_KEY, "discord:<id>" or "import:<name>".
    key = models.CharField(_("identifier"), max_length=255, unique=True, editable=False)
    name = models.CharField(_("name"), max_length=200)
    role = models.CharField(_("role"), max_length=12, choices=Role, default=Role.GUEST)
    is_onboarded = models.BooleanField(
        default=False,
        editable=False,
        help_text="A person has been told that the owner reads everything; the owner has been asked about a bot.",
    )

    class Meta:
        verbose_name = _("person")
        verbose_name_plural = _("people")

    def __str__(self) -> str:
        return self.name

    @classmethod
    def get_owner(cls) -> "Person":
        """Return the built-in owner. The owner's Discord account is a separate row with the same role."""
        defaults = {"name": cls.OWNER_KEY, "role": cls.Role.OWNER}
        return cls.objects.get_or_create(key=cls.OWNER_KEY, defaults=defaults)[0]

    @classmethod
    def get_assistant(cls) -> "Person":
        defaults = {"name": "opoo", "role": cls.Role.ASSISTANT}
        return cls.objects.get_or_create(key=cls.ASSISTANT_KEY, defaults=defaults)[0]

    @property
    def is_owner(self) -> bool:
        return self.role == self.Role.OWNER

    @property
    def label(self) -> str:
        """The author's name in prompts. Every nickname is marked, so none can pass for the owner or assistant."""
        if self.role in (self.Role.OWNER, self.Role.ASSISTANT):
            return self.role
        name = self.printable_name.translate(str.maketrans("", "", ":：<>[]"))
        return f"{name} ({'bot' if self.role in self.BOT_ROLES else 'guest'})"

    @property
    def printable_name(self) -> str:
        """`name` on one line, without the invisible characters that could hide or reorder the text after it."""
        return "".join(filter(str.isprintable, collapse_whitespace(self.name)))


class Conversation(models.Model):
    """A sequence of messages with one set of readers, such as a Discord channel or an imported log."""

    class Kind(models.TextChoices):
        CHANNEL = "channel", _("Channel")
        THREAD = "thread", _("Thread")
        DM = "dm", _("Direct messages")
        WEB = "web", _("Web chat")
        NOTES = "notes", _("Notes")
        LOG = "log", _("Log")

    class ReplyMode(models.TextChoices):
        MENTION = "mention", _("When mentioned")
        ALWAYS = "always", _("Always")
        NEVER = "never", _("Never")

    NAME_PREFIXES: dict[str, str] = {Kind.CHANNEL: "#", Kind.THREAD: "#", Kind.DM: "@"}

    # "discord:<id>", "import:<name>" or "web:<id>".
    key = models.TextField(_("identifier"), unique=True, editable=False)
    name = models.CharField(_("name"), max_length=200)
    kind = models.CharField(_("kind"), max_length=10, choices=Kind, default=Kind.CHANNEL)
    parent = models.ForeignKey("self", models.SET_NULL, null=True, editable=False, related_name="threads")
    # The Discord guild, for links to messages.
    guild_id = models.CharField(max_length=30, blank=True, editable=False)
    # Person ids, or null when unknown: an import, or a channel that is deleted or hidden from the bot.
    reader_ids = models.JSONField(null=True, editable=False)
    # The readers who see new messages but lack permission to read the history.
    reader_ids_without_history = models.JSONField(default=list, editable=False)
    extended_audience = models.ForeignKey(
        Audience,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        verbose_name=_("also recalled for"),
        help_text=_(
            "Lets what was said here reach people who cannot read it. It does not cover an answer for which "
            "the assistant was shown other conversations or private memories, the answers that follow it, "
            "or the diary lines and memories written from those."
        ),
    )
    reply_mode = models.CharField(_("replies"), max_length=10, choices=ReplyMode, default=ReplyMode.MENTION)
    off_record = models.BooleanField(
        _("off the record"),
        default=False,
        help_text=_("New messages are kept for a day, to answer them, and are never recalled or written up."),
    )
    # A reply's prompt omits earlier messages from its history.
    history_starts_at = models.DateTimeField(null=True, editable=False)
    # The Discord id up to which messages were fetched without a gap.
    sync_cursor = models.CharField(max_length=30, blank=True, editable=False)
    # When the next page of stored messages is compared with Discord's history, or null if none is left.
    history_check_due_at = models.DateTimeField(null=True, editable=False)
    # The newest Discord id that is not compared yet, or null before the first page.
    history_check_cursor = models.BigIntegerField(null=True, editable=False)
    # The bot was offline during the comparison, so the messages already compared need another pass.
    history_check_needs_repeat = models.BooleanField(default=False, editable=False)

    class Meta:
        verbose_name = _("conversation")
        verbose_name_plural = _("conversations")

    def __str__(self) -> str:
        return self.NAME_PREFIXES.get(self.kind, "") + collapse_whitespace(self.name)

    @property
    def is_off_record(self) -> bool:
        """Whether `off_record` is set on this conversation or on its parent."""
        return self.off_record or (self.parent is not None and self.parent.off_record)


def _clamp_day(day: dt.date) -> dt.date:
    """Keep `day` away from `date.min` and `date.max`, where conversion to UTC can overflow."""
    return min(max(day, dt.date(2, 1, 1)), dt.date(9998, 1, 1))


class MessageQuerySet(models.QuerySet["Message"]):
    def on_record(self) -> Self:
        return self.exclude(diary_status=Message.DiaryStatus.OFF_RECORD)

    def sent_between(self, first_day: dt.date, last_day: dt.date) -> Self:
        """Filter to the messages sent from `first_day` to `last_day` inclusive, in local time."""
        start = get_day_start(_clamp_day(first_day))
        end = get_day_start(_clamp_day(last_day) + ONE_DAY)
        return self.filter(sent_at__gte=start, sent_at__lt=end)

    def sent_on(self, day: dt.date) -> Self:
        return self.sent_between(day, day)

    def before(self, message: "Message") -> Self:
        """Filter to the messages that precede `message` in chronological order."""
        return self.filter(sent_at__lte=message.sent_at).exclude(sent_at=message.sent_at, pk__gte=message.pk)

    def after(self, message: "Message") -> Self:
        """Filter to the messages that follow `message` in chronological order."""
        return self.filter(sent_at__gte=message.sent_at).exclude(sent_at=message.sent_at, pk__lte=message.pk)

    def chronological(self) -> Self:
        return self.select_related("author", "conversation").order_by("sent_at", "pk")


class Message(models.Model):
    """A chat message, an imported passage, or the text of an attachment."""

    class Kind(models.TextChoices):
        CHAT = "said", _("Said")
        EXTERNAL = "outside", _("Attachment or other outside text")

    class DiaryStatus(models.TextChoices):
        PENDING = "owed", _("Waiting for the diary")
        WRITTEN = "written", _("In the diary")
        ON_REQUEST = "on_request", _("Written up only on request")
        OFF_RECORD = "off_record", _("Off the record")

    # The id in the source system, such as "discord:<id>". It makes storing idempotent.
    key = models.TextField(_("identifier"), unique=True, editable=False)
    conversation = models.ForeignKey(
        Conversation, models.CASCADE, related_name="messages", db_index=False, verbose_name=_("conversation")
    )
    author = models.ForeignKey(Person, models.PROTECT, related_name="messages", verbose_name=_("author"))
    text = models.TextField(_("text"))
    sent_at = models.DateTimeField(_("sent"), default=timezone.now, db_index=True)
    edited_at = models.DateTimeField(_("edited"), null=True, editable=False)
    kind = models.CharField(_("kind"), max_length=10, choices=Kind, default=Kind.CHAT)
    # A `Message.key`, not a foreign key, because that message may never have been stored.
    reply_to = models.TextField(blank=True, editable=False)
    parent_message = models.ForeignKey(
        "self", models.CASCADE, null=True, editable=False, related_name="attachments"
    )
    diary_status = models.CharField(
        _("diary"), max_length=10, choices=DiaryStatus, default=DiaryStatus.PENDING
    )
    dreamt = models.BooleanField(default=False, editable=False)
    # True for an answer that may repeat text from outside its conversation. `extended_audience` does not
    # cover it. False for an answer that is known not to, and null for any other message.
    is_direct_only = models.BooleanField(null=True, editable=False)
    import_run = models.ForeignKey(
        "ImportRun", models.SET_NULL, null=True, editable=False, related_name="messages"
    )

    objects = MessageQuerySet.as_manager()

    class Meta:
        verbose_name = _("message")
        verbose_name_plural = _("messages")
        indexes = [
            models.Index(fields=["conversation", "sent_at"]),
            models.Index(fields=["diary_status", "dreamt", "sent_at"]),
            models.Index(
                fields=["conversation"], condition=models.Q(is_direct_only=True), name="direct_only_messages"
            ),
        ]

    def __str__(self) -> str:
        return truncate_text(collapse_whitespace(self.text), 60)

    @property
    def ref(self) -> str:
        """The id by which prompts and tools cite this message."""
        return f"m{self.pk}"

    @property
    def day(self) -> dt.date:
        return timezone.localdate(self.sent_at)

    @property
    def is_owner_statement(self) -> bool:
        return self.kind == self.Kind.CHAT and self.author.is_owner
