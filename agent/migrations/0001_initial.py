import datetime

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("memory", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Reply",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("text", models.TextField(blank=True, verbose_name="text")),
                (
                    "at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, verbose_name="when"
                    ),
                ),
                ("recalled", models.TextField(blank=True, verbose_name="recalled text")),
                ("tool_calls", models.JSONField(default=list, verbose_name="tool calls")),
                (
                    "fetched_outside_text",
                    models.BooleanField(default=False, verbose_name="read outside text"),
                ),
                (
                    "memories_left_out",
                    models.PositiveIntegerField(default=0, verbose_name="memories left out"),
                ),
                (
                    "changed_memories",
                    models.ManyToManyField(
                        related_name="+", to="memory.memory", verbose_name="memories changed"
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="replies",
                        to="memory.conversation",
                        verbose_name="conversation",
                    ),
                ),
                (
                    "messages",
                    models.ManyToManyField(editable=False, related_name="posted_for", to="memory.message"),
                ),
                (
                    "proposals",
                    models.ManyToManyField(
                        related_name="+", to="memory.dreamingcandidate", verbose_name="proposals"
                    ),
                ),
                (
                    "question",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="replies",
                        to="memory.message",
                        verbose_name="question",
                    ),
                ),
                (
                    "shown_lines",
                    models.ManyToManyField(
                        related_name="shown_for", to="memory.diaryline", verbose_name="diary lines shown"
                    ),
                ),
                (
                    "shown_memories",
                    models.ManyToManyField(
                        related_name="shown_for", to="memory.memory", verbose_name="memories shown"
                    ),
                ),
                (
                    "shown_messages",
                    models.ManyToManyField(
                        related_name="shown_for", to="memory.message", verbose_name="messages shown"
                    ),
                ),
            ],
            options={
                "verbose_name": "reply",
                "verbose_name_plural": "replies",
            },
        ),
        migrations.CreateModel(
            name="Post",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "key",
                    models.CharField(editable=False, max_length=200, unique=True, verbose_name="identifier"),
                ),
                ("text", models.TextField(verbose_name="text")),
                ("readers", models.JSONField(editable=False, null=True)),
                ("due", models.DateTimeField(editable=False, null=True)),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="created"),
                ),
                ("sent_at", models.DateTimeField(db_index=True, null=True, verbose_name="sent")),
                (
                    "conversation",
                    models.ForeignKey(
                        help_text="Without one, it goes to you by DM.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="posts",
                        to="memory.conversation",
                        verbose_name="conversation",
                    ),
                ),
                (
                    "reply",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="posts",
                        to="agent.reply",
                    ),
                ),
            ],
            options={
                "verbose_name": "outgoing post",
                "verbose_name_plural": "outgoing posts",
            },
        ),
        migrations.CreateModel(
            name="Routine",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100, verbose_name="name")),
                (
                    "prompt",
                    models.TextField(
                        validators=[django.core.validators.MaxLengthValidator(20000)],
                        verbose_name="instructions",
                    ),
                ),
                (
                    "is_reminder",
                    models.BooleanField(
                        default=False,
                        help_text="Posts the text as it is, with no call to Claude.",
                        verbose_name="plain reminder",
                    ),
                ),
                (
                    "cron",
                    models.CharField(
                        blank=True,
                        help_text="Minute, hour, day, month and weekday: 0 7 * * 1-5 is 7:00 on weekdays.",
                        max_length=100,
                        verbose_name="cron expression",
                    ),
                ),
                (
                    "time_zone",
                    models.CharField(
                        blank=True,
                        help_text="For the cron expression, if not your own.",
                        max_length=64,
                        verbose_name="time zone",
                    ),
                ),
                (
                    "every",
                    models.DurationField(
                        blank=True,
                        help_text="Hours, minutes and seconds: 1:30:00.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(seconds=60)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=3660)),
                        ],
                        verbose_name="interval",
                    ),
                ),
                ("once_at", models.DateTimeField(blank=True, null=True, verbose_name="once at")),
                ("paused", models.BooleanField(default=False, verbose_name="paused")),
                ("settled_until", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "audience",
                    models.ForeignKey(
                        editable=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="memory.audience",
                        verbose_name="audience",
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        blank=True,
                        help_text="Without one, it goes to you by DM.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="routines",
                        to="memory.conversation",
                        verbose_name="posts to",
                    ),
                ),
                (
                    "imported",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="routines",
                        to="memory.import",
                    ),
                ),
                (
                    "mute",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="muted_routines",
                        to="memory.memory",
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="routines",
                        to="memory.message",
                    ),
                ),
            ],
            options={
                "verbose_name": "routine",
                "verbose_name_plural": "routines",
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="RoutineState",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "text",
                    models.TextField(
                        validators=[django.core.validators.MaxLengthValidator(8000)],
                        verbose_name="note for the next run",
                    ),
                ),
                (
                    "audience",
                    models.ForeignKey(
                        editable=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="memory.audience",
                        verbose_name="audience",
                    ),
                ),
                (
                    "routine",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="state",
                        to="agent.routine",
                        verbose_name="routine",
                    ),
                ),
            ],
            options={
                "verbose_name": "routine state",
                "verbose_name_plural": "routine states",
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("job", models.CharField(max_length=50, verbose_name="job")),
                ("label", models.CharField(blank=True, max_length=100, verbose_name="name")),
                ("due", models.DateTimeField(verbose_name="due")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                        ],
                        default="waiting",
                        max_length=10,
                        verbose_name="state",
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0, verbose_name="attempts")),
                ("next_try", models.DateTimeField(db_index=True, null=True, verbose_name="next try")),
                ("finished_at", models.DateTimeField(null=True, verbose_name="finished")),
                ("error", models.TextField(blank=True, verbose_name="error")),
                ("outcome", models.TextField(blank=True, verbose_name="outcome")),
            ],
            options={
                "verbose_name": "run",
                "verbose_name_plural": "runs",
                "constraints": [models.UniqueConstraint(fields=("job", "due"), name="one_run_per_due_time")],
            },
        ),
        migrations.CreateModel(
            name="Usage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, verbose_name="when"
                    ),
                ),
                (
                    "purpose",
                    models.CharField(
                        choices=[
                            ("chat", "Chat"),
                            ("diary", "Diary"),
                            ("dream", "Dreaming"),
                            ("routine", "Routines"),
                        ],
                        max_length=10,
                        verbose_name="purpose",
                    ),
                ),
                ("model", models.CharField(max_length=100, verbose_name="model")),
                ("input_tokens", models.PositiveIntegerField(verbose_name="input tokens")),
                ("output_tokens", models.PositiveIntegerField(verbose_name="output tokens")),
                ("cache_write_tokens", models.PositiveIntegerField(verbose_name="tokens written to cache")),
                ("cache_read_tokens", models.PositiveIntegerField(verbose_name="tokens read from cache")),
                ("web_searches", models.PositiveIntegerField(default=0, verbose_name="web searches")),
                (
                    "cost",
                    models.DecimalField(decimal_places=8, max_digits=14, null=True, verbose_name="cost"),
                ),
                (
                    "reply",
                    models.ForeignKey(
                        editable=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="usage",
                        to="agent.reply",
                    ),
                ),
            ],
            options={
                "verbose_name": "model call",
                "verbose_name_plural": "model calls",
            },
        ),
    ]
