import django.db.models.deletion
from django.db import migrations, models

from opoo.sqlite.operations import AddFieldPreservingCounter


class Migration(migrations.Migration):
    dependencies = [
        ("memory", "0004_statement_interpretation"),
    ]

    operations = [
        AddFieldPreservingCounter(
            model_name="dreamingcandidate",
            name="needs_reconciliation",
            field=models.BooleanField(default=False, editable=False),
        ),
        AddFieldPreservingCounter(
            model_name="dreamingcandidate",
            name="subject",
            field=models.CharField(
                blank=True,
                help_text="What it is about, in a few words. Memories with one subject are checked for conflicts.",
                max_length=100,
                verbose_name="subject",
            ),
        ),
        AddFieldPreservingCounter(
            model_name="dreamingcandidate",
            name="superseded_by",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="superseded_candidates",
                to="memory.memory",
                verbose_name="replaced by",
            ),
        ),
        AddFieldPreservingCounter(
            model_name="memory",
            name="needs_reconciliation",
            field=models.BooleanField(default=False, editable=False),
        ),
        AddFieldPreservingCounter(
            model_name="memory",
            name="subject",
            field=models.CharField(
                blank=True,
                help_text="What it is about, in a few words. Memories with one subject are checked for conflicts.",
                max_length=100,
                verbose_name="subject",
            ),
        ),
        migrations.AlterField(
            model_name="dreamingcandidate",
            name="reason",
            field=models.CharField(
                choices=[
                    ("plainly_said", "You plainly said it."),
                    ("recurs", "It has enough score, and you said it on several days."),
                    ("recalled", "It is often recalled, which does not make it true."),
                    ("weak", "It does not yet have the score, days or recalls that it needs."),
                    ("outside", "It does not rest on your own words."),
                    ("decision", "A standing decision needs your approval."),
                    ("doubtful", "The quotes do not plainly say it."),
                    ("conflict", "It would change or end a memory that only you should."),
                    ("proposed", "It was proposed, and needs your approval."),
                    ("imported", "It was imported, and may be out of date."),
                    ("owner", "You decided."),
                    ("unquoted", "Its quotes are not in the sources that it names."),
                    ("expired", "It is already over, or has nothing left to end."),
                    ("known", "The same words are already behind a memory or candidate."),
                    ("retracted", "You have already rejected, ended or replaced it."),
                ],
                default="proposed",
                max_length=12,
                verbose_name="why",
            ),
        ),
        migrations.AlterField(
            model_name="dreamingcandidate",
            name="status",
            field=models.CharField(
                choices=[
                    ("watching", "Gathering evidence"),
                    ("waiting", "Waiting for review"),
                    ("promoted", "Promoted"),
                    ("rejected", "Rejected"),
                    ("superseded", "Superseded by what you said"),
                    ("dropped", "Dropped"),
                ],
                db_index=True,
                default="waiting",
                max_length=10,
                verbose_name="status",
            ),
        ),
        migrations.AlterField(
            model_name="memorychange",
            name="action",
            field=models.CharField(
                choices=[
                    ("created", "Created"),
                    ("edited", "Edited"),
                    ("extended", "Extended"),
                    ("kept", "Kept"),
                    ("expired", "Expired"),
                    ("replaced", "Replaced"),
                    ("superseded", "Superseded by a later memory"),
                    ("flagged", "Sent to review"),
                    ("undone", "Undone"),
                ],
                max_length=10,
                verbose_name="what",
            ),
        ),
        migrations.AlterField(
            model_name="settings",
            name="promotion_recalls",
            field=models.PositiveIntegerField(
                default=3, verbose_name="recalls needed to be offered for review"
            ),
        ),
    ]
