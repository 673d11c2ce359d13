from django.db import migrations, models

from opoo.sqlite.operations import AddFieldPreservingCounter


class Migration(migrations.Migration):
    dependencies = [
        ("memory", "0003_rename_models_and_fields"),
    ]

    operations = [
        AddFieldPreservingCounter(
            model_name="dreamingcandidate",
            name="applies_from",
            field=models.DateField(editable=False, null=True, verbose_name="applies from"),
        ),
        AddFieldPreservingCounter(
            model_name="dreamingcandidate",
            name="is_critical",
            field=models.BooleanField(
                default=False,
                help_text="Such as an allergy. It goes into prompts first.",
                verbose_name="matters for safety",
            ),
        ),
        AddFieldPreservingCounter(
            model_name="dreamingcandidate",
            name="is_permanent",
            field=models.BooleanField(default=False, editable=False),
        ),
        AddFieldPreservingCounter(
            model_name="dreamingcandidate",
            name="verification",
            field=models.TextField(blank=True, editable=False, verbose_name="verification"),
        ),
        AddFieldPreservingCounter(
            model_name="memory",
            name="is_critical",
            field=models.BooleanField(
                default=False,
                help_text="Such as an allergy. It goes into prompts first.",
                verbose_name="matters for safety",
            ),
        ),
        AddFieldPreservingCounter(
            model_name="settings",
            name="verification_model",
            field=models.CharField(
                default="claude-haiku-5-5",
                help_text="If the model for chat is not Claude, that model is used instead.",
                max_length=100,
                verbose_name="model that verifies memories",
            ),
        ),
        migrations.AlterField(
            model_name="dreamingcandidate",
            name="is_mute",
            field=models.BooleanField(
                default=False,
                help_text="With no end date, it comes up for review every month.",
                verbose_name="hides failures or pauses work",
            ),
        ),
        migrations.AlterField(
            model_name="dreamingcandidate",
            name="reason",
            field=models.CharField(
                choices=[
                    ("plainly_said", "You plainly said it."),
                    ("recurs", "It has enough score, and recurs or is often recalled."),
                    ("weak", "It does not yet have the score, days or recalls that it needs."),
                    ("outside", "It does not rest on your own words."),
                    ("decision", "A standing decision needs your approval."),
                    ("doubtful", "The quotes do not plainly say it."),
                    ("conflict", "It would change or end a memory that only you should."),
                    ("proposed", "It was proposed, and needs your approval."),
                    ("imported", "It was imported, and may be out of date."),
                    ("owner", "You decided."),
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
                    ("superseded", "Contradicted by what you said"),
                ],
                db_index=True,
                default="waiting",
                max_length=10,
                verbose_name="status",
            ),
        ),
        migrations.AlterField(
            model_name="memory",
            name="is_mute",
            field=models.BooleanField(
                default=False,
                help_text="With no end date, it comes up for review every month.",
                verbose_name="hides failures or pauses work",
            ),
        ),
    ]
