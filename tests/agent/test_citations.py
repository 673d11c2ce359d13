from agent.citations import extract_cited_refs, strip_citations

RESPONSE = "You see Dr. Sato.\n\n<sources>k3, m12 d4</sources>"


def test_extract_cited_refs_returns_refs_of_tag():
    assert extract_cited_refs(f"m1 {RESPONSE}") == {"k3", "m12", "d4"}


def test_strip_citations_hides_every_prefix_of_tag_while_streaming():
    for length in range(RESPONSE.index("\n"), len(RESPONSE) + 1):
        assert strip_citations(RESPONSE[:length], is_partial=True) == "You see Dr. Sato."


def test_strip_citations_keeps_other_markup():
    text = "Use <sources><source>src</source></sources> if a <"
    assert strip_citations(text) == text
