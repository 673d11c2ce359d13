from hypothesis import given
from hypothesis import strategies as st

from memory.index.chunking import MAX_CHUNK_LENGTH, split_spans


@given(st.lists(st.sampled_from(["あ" * 70, "word " * 9, "。", "\n", "\n\n", "x" * 500])).map("".join))
def test_split_spans_covers_any_text_exactly_once(text):
    chunk_texts = [text[start:end] for start, end in split_spans(text)]
    assert "".join(chunk_texts) == text
    assert all(0 < len(chunk_text) <= MAX_CHUNK_LENGTH for chunk_text in chunk_texts)
