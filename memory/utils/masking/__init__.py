"""Replaces credentials in text with MASK. Every rule runs in time linear in the length of the text."""

from memory.utils.masking import context, formats, labels

MASK = "[masked]"


def mask_credentials(text: str) -> str:
    """Return `text` with each credential replaced by MASK. Masking the result again changes nothing."""
    spans = sorted(
        [
            *formats.find_credential_spans(text),
            *labels.find_labeled_spans(text),
            *context.find_unlabeled_spans(text),
        ]
    )
    parts = []
    offset = 0
    for start, end in spans:
        if start >= offset:
            parts += [text[offset:start], MASK]
        offset = max(offset, end)
    masked_text = "".join(parts) + text[offset:]
    # Masking shortens the text, which can move another word within context.CONTEXT_LENGTH of a mention.
    return text if masked_text == text else mask_credentials(masked_text)
