from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agent", "0004_delete_queued_tasks"),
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
                ],
                max_length=10,
                verbose_name="purpose",
            ),
        ),
    ]
