import unicodedata

import pytest

from memory.models import Audience, Conversation, DiaryEntry, DiaryLine, DreamingCandidate, Message
from memory.queries.audience import OWNER_SCOPE
from memory.recall import SearchFilters, recall_context
from tests.memory.imports.samples import get_diary_lines, get_message_texts


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("2024-05-30.md", ""),
        ("20240530.md", "# 日記"),
        ("2024-05-30-Thursday.MD", ""),
        ("WIP_2024_05_30.txt", ""),
        ("２０２４年５月３０日.md", ""),
        ("2024/05-May/30.md", ""),
        ("2024/May/30.md", ""),
        ("2024/0530.md", ""),
        ("2024/05/0530.md", ""),
        ("2024-05/30(木)_日報.md", ""),
        ("entry.md", "---\nDate: 2024/05/30\n---"),
        ("entry.md", "---\n日付: 2024/05/30\n---"),
        ("2024年/5月/30日.md", ""),
        ("docs/2024/05/30/index.md", ""),
        ("2024-05-30/standup.md", ""),
        ("entry.md", "---\ndate: 2024-05-30T08:00\ntags: [a]\n---"),
        ("entry.md", "# 2024年5月30日(木)の日記"),
        ("entry.md", "# 令和6年5月30日"),
        ("entry.md", "# Thursday, May 30th, 2024"),
        ("日報.txt", "【2024/05/30（木）】"),
        ("2024-05.md", "## 5/30"),
        ("2024/may.md", "## 5月30日（木）"),
    ],
)
def test_import_takes_day_from_name_path_front_matter_or_heading(import_files, name, header):
    import_files({name: f"{header}\n\u3000散歩した。\n"})
    assert get_diary_lines() == [("2024-05-30", "散歩した。")]
    assert DiaryLine.objects.get().audience == Audience.get_owner_only()


@pytest.mark.parametrize(
    "name",
    [
        "01-02-2024.md",
        "2024-13-45.md",
        "backup-2024-05-30/recipe.md",
        "2024-05.md",
        "2024/06/1on1.md",
        "2024-06/10-tips.md",
    ],
)
def test_import_creates_note_when_name_is_not_a_single_day(import_files, name):
    import_files({name: "Simmer the broth."})
    assert get_diary_lines() == []
    assert Message.objects.get().conversation.kind == Conversation.Kind.NOTES


def test_import_prefixes_diary_line_with_title_when_dated_by_created_field(import_files):
    import_files({"Broth.md": "---\ncreated: 2024/05/30\n---\nSimmer it."})
    assert get_diary_lines() == [("2024-05-30", "Broth: Simmer it.")]


def test_import_splits_monthly_file_into_days_without_duplicating_daily_file(import_files):
    monthly_text = "# 6月\n\n## 2024/06/01\n- 雨\n```\nnever closed\n\n## 2024/06/02 遠足\n### 昼\nおにぎり\n"
    import_files({"2024-06.md": monthly_text, "2024-06-01.md": "- 雨"})
    assert get_diary_lines() == [
        ("2024-06-01", "雨"),
        ("2024-06-01", "```\nnever closed"),
        ("2024-06-02", "2024/06/02 遠足 / 昼: おにぎり"),
    ]


def test_import_keeps_file_day_when_heading_mentions_another_day(import_files):
    import_files(
        {
            "2024-06-01.md": "## 2024/07/01 の予約\n- 宿\n  - 2泊\n\n```sh\n# 2024-08-01\n```\n## 歯医者に行った"
        }
    )
    assert get_diary_lines() == [
        ("2024-06-01", "2024/07/01 の予約: 宿\n- 2泊"),
        ("2024-06-01", "2024/07/01 の予約: ```sh\n# 2024-08-01\n```"),
        ("2024-06-01", "歯医者に行った"),
    ]


def test_import_skips_empty_files_and_unfilled_templates(import_files):
    report = import_files(
        {"2024-06-01.md": "", "2024-06-02.md": "# {{date}}\n## 予定\n- [ ] \n- \n## 感想\n<% tp.x %>\n"}
    )
    assert report.skipped["empty, or an unfilled template"].total() == 2
    assert not DiaryEntry.objects.exists()


def test_undated_note_is_recalled_by_title_and_is_not_owner_statement(import_files):
    import_files({"料理/ぶり大根.md": "下茹では米のとぎ汁で。"})
    assert "とぎ汁" in recall_context("ぶり大根", OWNER_SCOPE, filters=SearchFilters()).context
    assert not Message.objects.get().is_owner_statement


def test_import_adds_nothing_when_copy_differs_only_in_formatting(import_files):
    note = "---\ntags: x\n---\n# がいど\n\n一行目\n二行目\n\n- 箇条\n"
    import_files({"a/がいど.md": note})
    reformatted_note = "\ufeff" + note.replace("\n\n", "\n\n\n").replace("\n", "\r\n")
    assert not import_files(
        {unicodedata.normalize("NFD", "b/がいど.MD"): reformatted_note}
    ).imported_counts.total()
    assert get_message_texts() == ["がいど: 一行目\n二行目", "がいど: 箇条"]


def test_import_reports_non_utf8_file_and_stores_the_rest(import_files):
    (problem,) = import_files(
        {"2024-06-01.txt": "日報".encode("cp932"), "2024-06-02.txt": "晴れ"}
    ).format_problems()
    assert problem.startswith("2024-06-01.txt:")
    assert "--encoding" in problem
    assert get_diary_lines() == [("2024-06-02", "晴れ")]


def test_import_strips_default_memory_heading_with_trailing_spaces(import_files):
    import_files({"MEMORY.md": "# Long-Term Memory  \n\n- Likes tea.  \n"})
    assert DreamingCandidate.objects.get().text == "Likes tea."


def test_import_titles_claude_code_notes_by_name_and_skips_their_index(import_files):
    note = "---\nname: Test style\ndescription: How tests are import_run\n"
    note += "metadata:\n  type: feedback\n---\nUse a real database."
    import_files(
        {
            "MEMORY.md": "# Memory Index\n- [Test style](feedback_tests.md) — how to test\n",
            "feedback_tests.md": note,
        }
    )
    assert get_message_texts() == ["Test style: How tests are import_run", "Test style: Use a real database."]
    assert not DreamingCandidate.objects.exists()


def test_import_rejects_note_with_too_many_lines(import_files):
    assert list(import_files({"a.md": "-\n" * 200_001}).format_problems()) == [
        "a.md: It has more than the limit of 200000 lines."
    ]


def test_import_visits_directory_once_when_symlinks_form_cycle(import_files, source_directory):
    import_files({"sub/2024-06-01.md": "once"})
    (source_directory / "sub/up").symlink_to("..")
    (source_directory / "dangling.md").symlink_to("nowhere")
    assert import_files().skipped["already here"].total() == 1


def test_import_keeps_section_day_when_subheading_mentions_another_day(import_files):
    import_files({"entry.md": "# 2026年2月20日の日記\n## 2026年3月1日の旅行\n切符を買った。"})
    assert get_diary_lines() == [("2026-02-20", "2026年3月1日の旅行: 切符を買った。")]


def test_import_skips_daily_template_until_filled_in(import_files):
    template = "<< [[2024-05-31]] | [[2024-06-02|次]] >>\n\n- 天気：{}\n\n| 時間 | 内容 |\n|---|---|\n| | |\n"
    import_files({"2024-06-01.md": template.format("")})
    assert get_diary_lines() == []
    import_files({"2024-06-01.md": template.format("雨")})
    assert ("2024-06-01", "天気：雨") in get_diary_lines()


def test_import_titles_index_file_after_its_directory(import_files):
    import_files({"Shed/index.md": "Budget: 100", "Pond/README.md": "Budget: 100"})
    assert sorted(get_message_texts()) == ["Pond: Budget: 100", "Shed: Budget: 100"]
