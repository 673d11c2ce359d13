from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("memory", "0001_initial")]

    operations = [
        migrations.RunSQL(
            [
                "CREATE VIRTUAL TABLE memory_keywords USING fts5(terms, tokenize=ascii, columnsize=0)",
                "INSERT INTO memory_keywords(memory_keywords, rank) VALUES ('secure-delete', 1)",
                "CREATE VIRTUAL TABLE memory_occurrences USING fts5vocab(memory_keywords, instance)",
            ],
            ["DROP TABLE memory_occurrences", "DROP TABLE memory_keywords"],
        )
    ]
