from hypothesis import given, settings
from hypothesis import strategies as st

from agent.discord.splitting import split_message


def strip_formatting(text):
    return "".join(text.replace("`", "").split())


def test_split_message_returns_one_part_when_text_fits():
    assert split_message("あ" * 2000) == ["あ" * 2000]


def test_split_message_returns_no_parts_for_blank_text():
    assert split_message(" \n\n") == []


def test_split_message_prefers_paragraph_boundaries():
    first_paragraph = "one two. " * 150 + "end"
    second_paragraph = "three\nfour " * 100

    assert split_message(f"{first_paragraph}\n\n{second_paragraph}") == [first_paragraph, second_paragraph]


def test_split_message_splits_japanese_after_full_stop():
    assert all(part.endswith("。") for part in split_message("宿は二泊、朝食付きです。" * 400))


def test_split_message_closes_and_reopens_code_block_with_its_language():
    lines = [f"    print({number})" for number in range(400)]
    parts = split_message("```python\n" + "\n".join(lines) + "\n```")

    assert all(part.startswith("```python\n") for part in parts)
    assert all(part.endswith("\n```") for part in parts)
    assert [line for part in parts for line in part.splitlines()[1:-1]] == lines


def test_split_message_ignores_shorter_fence_inside_code_block():
    parts = split_message("````md\n```\n" + "line\n" * 600 + "````")

    assert [part[:7] for part in parts] == ["````md\n"] * 2


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["\n", "```\n", "\n```\n", "x" * 90, "宿。", "a b "]), max_size=80))
def test_split_message_respects_max_length_and_preserves_content(fragments):
    text = "".join(fragments)
    parts = split_message(text, max_length=100)

    assert all(part.strip() for part in parts)
    assert all(len(part) <= 100 for part in parts)
    assert strip_formatting("".join(parts)) == strip_formatting(text)
