from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agent", "0005_verification_purpose"),
    ]

    operations = [
        migrations.AlterField(
            model_name="apicall",
            name="purpose",
            field=models.CharField(
                choices=[
                    ("chat", "Chat"),
                    ("diary", "Diary"),
                    ("dream", "Dreaming"),
                    ("routine", "Routines"),
                    ("verify", "Verification"),
                    ("reconcile", "Reconciliation"),
                ],
                max_length=10,
                verbose_name="purpose",
            ),
        ),
    ]
