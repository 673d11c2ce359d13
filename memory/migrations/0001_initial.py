import django.core.serializers.json
import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Chunk",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "source",
                    models.SmallIntegerField(
                        choices=[(0, "Message"), (1, "Diary"), (2, "Memory")], verbose_name="source"
                    ),
                ),
                ("start", models.IntegerField(verbose_name="first character")),
                ("length", models.IntegerField(verbose_name="length")),
                ("digest", models.BigIntegerField(db_index=True, verbose_name="hash")),
                ("place", models.IntegerField()),
                ("speaker", models.IntegerField()),
                ("time", models.BigIntegerField()),
                ("asks", models.BooleanField()),
            ],
            options={
                "verbose_name": "chunk",
                "verbose_name_plural": "chunks",
            },
        ),
        migrations.CreateModel(
            name="Audience",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField(editable=False, unique=True, verbose_name="identifier")),
                ("name", models.TextField(blank=True, editable=False, verbose_name="name")),
            ],
            options={
                "verbose_name": "audience",
                "verbose_name_plural": "audiences",
            },
        ),
        migrations.CreateModel(
            name="Deletions",
            fields=[
                (
                    "name",
                    models.CharField(max_length=100, primary_key=True, serialize=False, verbose_name="name"),
                ),
                ("total", models.PositiveBigIntegerField(verbose_name="rows deleted")),
            ],
            options={
                "verbose_name": "count of deletions",
                "verbose_name_plural": "counts of deletions",
            },
        ),
        migrations.CreateModel(
            name="DiaryEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.DateField(unique=True, verbose_name="day")),
                ("reviewed_at", models.DateTimeField(blank=True, null=True, verbose_name="reviewed")),
                ("bad_answers", models.PositiveIntegerField(default=0, editable=False)),
            ],
            options={
                "verbose_name": "diary entry",
                "verbose_name_plural": "diary entries",
                "ordering": ["-day"],
            },
        ),
        migrations.CreateModel(
            name="Dream",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="when")),
                ("gathered", models.PositiveIntegerField(default=0, verbose_name="gathered")),
                (
                    "dropped",
                    models.PositiveIntegerField(default=0, verbose_name="dropped as noise or repeats"),
                ),
                ("calls", models.PositiveIntegerField(default=0, verbose_name="model calls")),
                (
                    "refused",
                    models.PositiveIntegerField(default=0, verbose_name="refused for lack of evidence"),
                ),
                ("postponed", models.BooleanField(default=False, editable=False)),
                ("undone", models.BooleanField(default=False, verbose_name="undone")),
            ],
            options={
                "verbose_name": "dream",
                "verbose_name_plural": "dreams",
                "ordering": ["-at"],
            },
        ),
        migrations.CreateModel(
            name="Forgotten",
            fields=[
                (
                    "digest",
                    models.CharField(max_length=64, primary_key=True, serialize=False, verbose_name="hash"),
                ),
                ("length", models.PositiveIntegerField(db_index=True, default=0)),
                ("checksum", models.PositiveIntegerField(default=0)),
                ("at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="when")),
            ],
            options={
                "verbose_name": "forgotten item",
                "verbose_name_plural": "forgotten items",
            },
        ),
        migrations.CreateModel(
            name="Import",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("source", models.TextField(verbose_name="source")),
                (
                    "started_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="started"),
                ),
                ("unfinished", models.BooleanField(default=False, verbose_name="unfinished")),
                ("persona", models.TextField(blank=True, verbose_name="persona")),
                ("rules", models.TextField(blank=True, verbose_name="rules")),
            ],
            options={
                "verbose_name": "import",
                "verbose_name_plural": "imports",
            },
        ),
        migrations.CreateModel(
            name="Person",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "key",
                    models.CharField(editable=False, max_length=255, unique=True, verbose_name="identifier"),
                ),
                ("name", models.CharField(max_length=200, verbose_name="name")),
                (
                    "role",
                    models.CharField(
                        choices=[
                            ("owner", "Owner"),
                            ("assistant", "The assistant"),
                            ("allowed", "May talk to the assistant"),
                            ("guest", "Guest"),
                            ("own_bot", "Your own bot"),
                            ("bot", "Somebody else's bot"),
                        ],
                        default="guest",
                        max_length=12,
                        verbose_name="role",
                    ),
                ),
                (
                    "introduced",
                    models.BooleanField(
                        default=False,
                        editable=False,
                        help_text="A person has been told that the owner reads everything; the owner has been asked about a bot.",
                    ),
                ),
            ],
            options={
                "verbose_name": "person",
                "verbose_name_plural": "people",
            },
        ),
        migrations.CreateModel(
            name="Problem",
            fields=[
                (
                    "key",
                    models.CharField(
                        max_length=200, primary_key=True, serialize=False, verbose_name="identifier"
                    ),
                ),
                ("message", models.TextField(verbose_name="problem")),
                ("fix", models.TextField(verbose_name="fix")),
                ("since", models.DateTimeField(default=django.utils.timezone.now, verbose_name="since")),
            ],
            options={
                "verbose_name": "problem",
                "verbose_name_plural": "problems",
            },
        ),
        migrations.CreateModel(
            name="Settings",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(default="opoo", max_length=50, verbose_name="name")),
                (
                    "persona",
                    models.TextField(
                        blank=True, help_text="Goes to every conversation.", verbose_name="persona"
                    ),
                ),
                (
                    "rules",
                    models.TextField(
                        blank=True, help_text="Goes to every conversation.", verbose_name="rules"
                    ),
                ),
                (
                    "chat_model",
                    models.CharField(
                        default="claude-sonnet-5-6", max_length=100, verbose_name="model for chat"
                    ),
                ),
                (
                    "night_model",
                    models.CharField(
                        default="claude-sonnet-5-6", max_length=100, verbose_name="model for night work"
                    ),
                ),
                ("web_tools", models.BooleanField(default=True, verbose_name="may search and read the web")),
                (
                    "monthly_cap",
                    models.DecimalField(
                        decimal_places=2,
                        default=50,
                        max_digits=8,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="monthly cap in US dollars",
                    ),
                ),
                (
                    "recall_budget",
                    models.PositiveIntegerField(default=4000, verbose_name="characters of recall per reply"),
                ),
                (
                    "memory_budget",
                    models.PositiveIntegerField(
                        default=4000, verbose_name="characters of memories per reply"
                    ),
                ),
                (
                    "promotion_score",
                    models.FloatField(
                        default=0.75,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1),
                        ],
                        verbose_name="score needed for promotion",
                    ),
                ),
                (
                    "promotion_days",
                    models.PositiveIntegerField(default=3, verbose_name="days of evidence needed"),
                ),
                (
                    "promotion_recalls",
                    models.PositiveIntegerField(default=3, verbose_name="or else: recalls needed"),
                ),
                (
                    "promotion_questions",
                    models.PositiveIntegerField(default=3, verbose_name="by this many distinct questions"),
                ),
                (
                    "export_folder",
                    models.CharField(
                        blank=True, max_length=1000, verbose_name="folder for the nightly export"
                    ),
                ),
                (
                    "installed_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="installed"
                    ),
                ),
            ],
            options={
                "verbose_name": "settings",
                "verbose_name_plural": "settings",
            },
        ),
        migrations.CreateModel(
            name="VectorSpace",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=16, unique=True, verbose_name="identifier")),
                ("name", models.TextField(verbose_name="name")),
                ("centre", models.BinaryField()),
            ],
            options={
                "verbose_name": "embedding model",
                "verbose_name_plural": "embedding models",
            },
        ),
        migrations.CreateModel(
            name="Keywords",
            fields=[
                (
                    "chunk",
                    models.OneToOneField(
                        db_column="rowid",
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="memory.chunk",
                        verbose_name="chunk",
                    ),
                ),
                ("terms", models.TextField()),
            ],
            options={
                "verbose_name": "keywords",
                "verbose_name_plural": "keywords",
                "managed": False,
            },
        ),
        migrations.CreateModel(
            name="Conversation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField(editable=False, unique=True, verbose_name="identifier")),
                ("name", models.CharField(max_length=200, verbose_name="name")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("channel", "Channel"),
                            ("thread", "Thread"),
                            ("dm", "Direct messages"),
                            ("web", "Web chat"),
                            ("notes", "Notes"),
                            ("log", "Log"),
                        ],
                        default="channel",
                        max_length=10,
                        verbose_name="kind",
                    ),
                ),
                ("server", models.CharField(blank=True, editable=False, max_length=30)),
                ("readers", models.JSONField(editable=False, null=True)),
                ("readers_without_history", models.JSONField(default=list, editable=False)),
                (
                    "reply_mode",
                    models.CharField(
                        choices=[("mention", "When mentioned"), ("always", "Always"), ("never", "Never")],
                        default="mention",
                        max_length=10,
                        verbose_name="replies",
                    ),
                ),
                (
                    "off_record",
                    models.BooleanField(
                        default=False,
                        help_text="New messages are kept for a day, to answer them, and are never recalled or written up.",
                        verbose_name="off the record",
                    ),
                ),
                ("fresh_since", models.DateTimeField(editable=False, null=True)),
                ("cursor", models.CharField(blank=True, editable=False, max_length=30)),
                (
                    "parent",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="threads",
                        to="memory.conversation",
                    ),
                ),
                (
                    "widened_to",
                    models.ForeignKey(
                        blank=True,
                        help_text="Lets what was said here reach people who cannot read it.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="memory.audience",
                        verbose_name="also recalled for",
                    ),
                ),
            ],
            options={
                "verbose_name": "conversation",
                "verbose_name_plural": "conversations",
            },
        ),
        migrations.CreateModel(
            name="DiaryLine",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("text", models.TextField(verbose_name="text")),
                (
                    "origin",
                    models.CharField(
                        choices=[
                            ("written", "Written by Claude"),
                            ("draft", "Draft"),
                            ("owner", "Written or edited by you"),
                            ("imported", "Imported"),
                        ],
                        default="owner",
                        max_length=10,
                        verbose_name="origin",
                    ),
                ),
                (
                    "sensitivity",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("health", "Health"),
                            ("money", "Money"),
                            ("family", "Family"),
                            ("client", "Clients"),
                        ],
                        max_length=10,
                        verbose_name="sensitive",
                    ),
                ),
                (
                    "lost_source",
                    models.BooleanField(default=False, verbose_name="a source was deleted or edited"),
                ),
                ("dreamt", models.BooleanField(default=False, editable=False)),
                (
                    "key",
                    models.TextField(blank=True, db_index=True, editable=False, verbose_name="identifier"),
                ),
                (
                    "audience",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="lines",
                        to="memory.audience",
                        verbose_name="audience",
                    ),
                ),
                (
                    "entry",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="lines",
                        to="memory.diaryentry",
                        verbose_name="day",
                    ),
                ),
                (
                    "imported",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="lines",
                        to="memory.import",
                    ),
                ),
            ],
            options={
                "verbose_name": "diary line",
                "verbose_name_plural": "diary lines",
                "ordering": ["pk"],
            },
        ),
        migrations.AddField(
            model_name="chunk",
            name="line",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="chunks",
                to="memory.diaryline",
                verbose_name="diary line",
            ),
        ),
        migrations.CreateModel(
            name="Memory",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("text", models.TextField(verbose_name="text")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("fact", "Fact"),
                            ("preference", "Preference"),
                            ("decision", "Standing decision"),
                            ("lesson", "Lesson"),
                        ],
                        default="fact",
                        max_length=12,
                        verbose_name="kind",
                    ),
                ),
                (
                    "basis",
                    models.CharField(
                        choices=[("said", "You said it"), ("inferred", "Inferred"), ("verified", "Verified")],
                        default="said",
                        max_length=10,
                        verbose_name="how it is known",
                    ),
                ),
                (
                    "sensitivity",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("health", "Health"),
                            ("money", "Money"),
                            ("family", "Family"),
                            ("client", "Clients"),
                        ],
                        max_length=10,
                        verbose_name="sensitive",
                    ),
                ),
                (
                    "silences",
                    models.BooleanField(
                        default=False,
                        help_text="Such a decision always has an end.",
                        verbose_name="silences or pauses something",
                    ),
                ),
                ("applies_until", models.DateField(blank=True, null=True, verbose_name="applies until")),
                ("review_condition", models.TextField(blank=True, verbose_name="review when")),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="created"
                    ),
                ),
                (
                    "applies_from",
                    models.DateField(default=django.utils.timezone.localdate, verbose_name="applies from"),
                ),
                ("verified_on", models.DateField(blank=True, null=True, verbose_name="verified on")),
                ("review_on", models.DateField(blank=True, null=True, verbose_name="review on")),
                (
                    "review_reason",
                    models.TextField(blank=True, editable=False, verbose_name="why it is up for review"),
                ),
                ("pinned", models.BooleanField(default=False, verbose_name="pinned")),
                ("replaced_on", models.DateField(editable=False, null=True, verbose_name="replaced on")),
                ("asked_about_end", models.DateField(editable=False, null=True)),
                ("kept_end", models.DateField(editable=False, null=True)),
                ("told_of_end", models.DateField(editable=False, null=True)),
                (
                    "audience",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="memory.audience",
                        verbose_name="audience",
                    ),
                ),
                (
                    "imported",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="memory.import",
                    ),
                ),
                (
                    "replaced_by",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="replaces",
                        to="memory.memory",
                        verbose_name="replaced by",
                    ),
                ),
            ],
            options={
                "verbose_name": "memory",
                "verbose_name_plural": "memories",
            },
        ),
        migrations.CreateModel(
            name="DreamingCandidate",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("text", models.TextField(verbose_name="text")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("fact", "Fact"),
                            ("preference", "Preference"),
                            ("decision", "Standing decision"),
                            ("lesson", "Lesson"),
                        ],
                        default="fact",
                        max_length=12,
                        verbose_name="kind",
                    ),
                ),
                (
                    "basis",
                    models.CharField(
                        choices=[("said", "You said it"), ("inferred", "Inferred"), ("verified", "Verified")],
                        default="said",
                        max_length=10,
                        verbose_name="how it is known",
                    ),
                ),
                (
                    "sensitivity",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("health", "Health"),
                            ("money", "Money"),
                            ("family", "Family"),
                            ("client", "Clients"),
                        ],
                        max_length=10,
                        verbose_name="sensitive",
                    ),
                ),
                (
                    "silences",
                    models.BooleanField(
                        default=False,
                        help_text="Such a decision always has an end.",
                        verbose_name="silences or pauses something",
                    ),
                ),
                ("applies_until", models.DateField(blank=True, null=True, verbose_name="applies until")),
                ("review_condition", models.TextField(blank=True, verbose_name="review when")),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="created"
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("watching", "Gathering evidence"),
                            ("waiting", "Waiting for review"),
                            ("promoted", "Promoted"),
                            ("rejected", "Rejected"),
                        ],
                        db_index=True,
                        default="waiting",
                        max_length=10,
                        verbose_name="status",
                    ),
                ),
                (
                    "reason",
                    models.CharField(
                        choices=[
                            ("plainly_said", "You plainly said it."),
                            ("recurs", "It has enough score, and recurs or is often recalled."),
                            ("weak", "It does not yet have the score, days or recalls that it needs."),
                            ("outside", "It does not rest on your own words."),
                            ("decision", "A standing decision needs your approval."),
                            ("doubtful", "The quotes do not plainly say it."),
                            ("conflict", "It would change or end a memory that only you should."),
                            ("proposed", "It was proposed, without a plain order from you."),
                            ("imported", "It was imported, and may be out of date."),
                            ("owner", "You decided."),
                        ],
                        default="proposed",
                        max_length=12,
                        verbose_name="why",
                    ),
                ),
                ("lasting", models.BooleanField(default=False, editable=False)),
                ("score", models.FloatField(default=0, editable=False, verbose_name="score")),
                ("signals", models.JSONField(default=dict, editable=False, verbose_name="signals")),
                ("relevance", models.FloatField(default=0.5, editable=False)),
                ("ends", models.BooleanField(default=False, editable=False)),
                (
                    "audience",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="memory.audience",
                        verbose_name="audience",
                    ),
                ),
                (
                    "dream",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="candidates",
                        to="memory.dream",
                        verbose_name="dream",
                    ),
                ),
                (
                    "imported",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="memory.import",
                    ),
                ),
                (
                    "memory",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="candidates",
                        to="memory.memory",
                        verbose_name="memory",
                    ),
                ),
                (
                    "replaces",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="challengers",
                        to="memory.memory",
                        verbose_name="replaces",
                    ),
                ),
            ],
            options={
                "verbose_name": "candidate",
                "verbose_name_plural": "candidates",
                "ordering": ["-score", "pk"],
            },
        ),
        migrations.AddField(
            model_name="chunk",
            name="memory",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="chunks",
                to="memory.memory",
                verbose_name="memory",
            ),
        ),
        migrations.CreateModel(
            name="MemoryChange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "actor",
                    models.CharField(
                        choices=[
                            ("owner", "You"),
                            ("chat", "The assistant, at your word"),
                            ("dream", "Dreaming"),
                            ("system", "opoo"),
                        ],
                        max_length=10,
                        verbose_name="who",
                    ),
                ),
                (
                    "action",
                    models.CharField(
                        choices=[
                            ("created", "Created"),
                            ("edited", "Edited"),
                            ("extended", "Extended"),
                            ("kept", "Kept"),
                            ("expired", "Expired"),
                            ("replaced", "Replaced"),
                            ("flagged", "Sent to review"),
                            ("undone", "Undone"),
                        ],
                        max_length=10,
                        verbose_name="what",
                    ),
                ),
                (
                    "before",
                    models.JSONField(
                        default=dict,
                        encoder=django.core.serializers.json.DjangoJSONEncoder,
                        verbose_name="before",
                    ),
                ),
                ("at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="when")),
                ("undone", models.BooleanField(default=False, verbose_name="undone")),
                (
                    "dream",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="changes",
                        to="memory.dream",
                        verbose_name="dream",
                    ),
                ),
                (
                    "memory",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="history",
                        to="memory.memory",
                        verbose_name="memory",
                    ),
                ),
            ],
            options={
                "verbose_name": "change",
                "verbose_name_plural": "history",
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField(editable=False, unique=True, verbose_name="identifier")),
                ("text", models.TextField(verbose_name="text")),
                (
                    "sent_at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, verbose_name="sent"
                    ),
                ),
                ("edited_at", models.DateTimeField(editable=False, null=True, verbose_name="edited")),
                (
                    "kind",
                    models.CharField(
                        choices=[("said", "Said"), ("outside", "Attachment or other outside text")],
                        default="said",
                        max_length=10,
                        verbose_name="kind",
                    ),
                ),
                ("reply_to", models.TextField(blank=True, editable=False)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("owed", "Waiting for the diary"),
                            ("written", "In the diary"),
                            ("on_request", "Written up only on request"),
                            ("off_record", "Off the record"),
                        ],
                        default="owed",
                        max_length=10,
                        verbose_name="diary",
                    ),
                ),
                ("dreamt", models.BooleanField(default=False, editable=False)),
                (
                    "conversation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="messages",
                        to="memory.conversation",
                        verbose_name="conversation",
                    ),
                ),
                (
                    "imported",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="messages",
                        to="memory.import",
                    ),
                ),
                (
                    "part_of",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attachments",
                        to="memory.message",
                    ),
                ),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="messages",
                        to="memory.person",
                        verbose_name="author",
                    ),
                ),
            ],
            options={
                "verbose_name": "message",
                "verbose_name_plural": "messages",
            },
        ),
        migrations.CreateModel(
            name="Evidence",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("quote", models.TextField(verbose_name="quote")),
                ("day", models.DateField(verbose_name="day")),
                ("from_owner", models.BooleanField(default=False, verbose_name="your own words")),
                (
                    "candidate",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="evidence",
                        to="memory.dreamingcandidate",
                        verbose_name="candidate",
                    ),
                ),
                (
                    "dream",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="evidence",
                        to="memory.dream",
                        verbose_name="dream",
                    ),
                ),
                (
                    "line",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="evidence",
                        to="memory.diaryline",
                        verbose_name="diary line",
                    ),
                ),
                (
                    "memory",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="evidence",
                        to="memory.memory",
                        verbose_name="memory",
                    ),
                ),
                (
                    "message",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="evidence",
                        to="memory.message",
                        verbose_name="message",
                    ),
                ),
            ],
            options={
                "verbose_name": "evidence",
                "verbose_name_plural": "evidence",
                "ordering": ["day", "pk"],
            },
        ),
        migrations.AddField(
            model_name="diaryline",
            name="messages",
            field=models.ManyToManyField(
                blank=True, related_name="lines", to="memory.message", verbose_name="sources"
            ),
        ),
        migrations.AddField(
            model_name="chunk",
            name="message",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="chunks",
                to="memory.message",
                verbose_name="message",
            ),
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("file", models.CharField(db_index=True, max_length=20, verbose_name="hash of the path")),
                ("marks", models.JSONField()),
                (
                    "imported",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="receipts",
                        to="memory.import",
                        verbose_name="import",
                    ),
                ),
            ],
            options={
                "verbose_name": "import receipt",
                "verbose_name_plural": "import receipts",
            },
        ),
        migrations.CreateModel(
            name="Recollection",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("question", models.CharField(max_length=64, verbose_name="question")),
                ("at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="when")),
                (
                    "line",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="recollections",
                        to="memory.diaryline",
                        verbose_name="diary line",
                    ),
                ),
                (
                    "message",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="recollections",
                        to="memory.message",
                        verbose_name="message",
                    ),
                ),
            ],
            options={
                "verbose_name": "recollection",
                "verbose_name_plural": "recollections",
            },
        ),
        migrations.CreateModel(
            name="Vector",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("signs", models.BinaryField()),
                ("values", models.BinaryField()),
                (
                    "chunk",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="vectors",
                        to="memory.chunk",
                        verbose_name="chunk",
                    ),
                ),
                (
                    "space",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="vectors",
                        to="memory.vectorspace",
                        verbose_name="embedding model",
                    ),
                ),
            ],
            options={
                "verbose_name": "vector",
                "verbose_name_plural": "vectors",
            },
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(fields=["conversation", "sent_at"], name="memory_mess_convers_1aae67_idx"),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(fields=["status", "dreamt", "sent_at"], name="memory_mess_status_26f60d_idx"),
        ),
        migrations.AddIndex(
            model_name="vector",
            index=models.Index(fields=["space", "id", "chunk", "signs"], name="vector_signs"),
        ),
        migrations.AddConstraint(
            model_name="vector",
            constraint=models.UniqueConstraint(fields=("chunk", "space"), name="one_vector_per_space"),
        ),
    ]
