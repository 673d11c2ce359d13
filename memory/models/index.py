"""The search index. Its rows are derived data, and are deleted by cascade with their source text."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from memory.models.conversations import Message
from memory.models.diary import DiaryLine
from memory.models.memories import Memory


class Chunk(models.Model):
    """A span of one item's text, with copies of the metadata that filtering and ranking need.

    Chunks are immutable, so a cache of them needs to track only which ids exist.
    """

    class Source(models.IntegerChoices):
        MESSAGE = 0, _("Message")
        DIARY = 1, _("Diary")
        MEMORY = 2, _("Memory")

    message = models.ForeignKey(
        Message, models.CASCADE, null=True, related_name="chunks", verbose_name=_("message")
    )
    line = models.ForeignKey(
        DiaryLine, models.CASCADE, null=True, related_name="chunks", verbose_name=_("diary line")
    )
    memory = models.ForeignKey(
        Memory, models.CASCADE, null=True, related_name="chunks", verbose_name=_("memory")
    )
    source = models.SmallIntegerField(_("source"), choices=Source)
    start = models.IntegerField(_("first character"))
    length = models.IntegerField(_("length"))
    digest = models.BigIntegerField(_("hash"), db_index=True)
    scope_id = models.IntegerField()  # The conversation id of a message, else the audience id.
    author_id = models.IntegerField()  # The author id of a message, else 0.
    timestamp = models.BigIntegerField()  # Unix time.
    is_question = models.BooleanField()

    class Meta:
        verbose_name = _("chunk")
        verbose_name_plural = _("chunks")

    def __str__(self) -> str:
        return self.item.ref

    @property
    def item(self) -> Message | DiaryLine | Memory:
        item = self.message or self.line or self.memory
        assert item
        return item

    @property
    def text(self) -> str:
        return self.item.text[self.start : self.start + self.length]


class Keywords(models.Model):
    """A row of the FTS5 table. It is a model so that Django's cascade deletes it."""

    chunk = models.OneToOneField(
        Chunk, models.CASCADE, primary_key=True, db_column="rowid", verbose_name=_("chunk")
    )
    terms = models.TextField()

    class Meta:
        managed = False
        verbose_name = _("keywords")
        verbose_name_plural = _("keywords")

    def __str__(self) -> str:
        return self.terms


class VectorSpace(models.Model):
    """The vector space of one embedding model. Vectors of different spaces are never compared."""

    key = models.CharField(_("identifier"), max_length=16, unique=True)
    name = models.TextField(_("name"))
    # The float32 component common to all embeddings of the model. It is subtracted from stored vectors.
    centroid = models.BinaryField()

    class Meta:
        verbose_name = _("embedding model")
        verbose_name_plural = _("embedding models")

    def __str__(self) -> str:
        return self.name

    @property
    def dimensions(self) -> int:
        return len(self.centroid) // 4


class Vector(models.Model):
    """The embedding of one chunk in one vector space."""

    chunk = models.ForeignKey(
        Chunk, models.CASCADE, related_name="vectors", db_index=False, verbose_name=_("chunk")
    )
    space = models.ForeignKey(
        VectorSpace, models.CASCADE, related_name="vectors", db_index=False, verbose_name=_("embedding model")
    )
    sign_bits = models.BinaryField()  # One bit per dimension.
    values = models.BinaryField()  # float32, normalized to unit length.

    class Meta:
        verbose_name = _("vector")
        verbose_name_plural = _("vectors")
        constraints = [models.UniqueConstraint(fields=["chunk", "space"], name="one_vector_per_space")]
        # A covering index: `sign_bits` can be loaded without reading `values`, which is 32 times larger.
        indexes = [models.Index(fields=["space", "id", "chunk", "sign_bits"], name="vector_signs")]

    def __str__(self) -> str:
        return str(self.chunk)
