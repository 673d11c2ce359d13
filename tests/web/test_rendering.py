import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opoo.web.rendering import highlight_words, render_markdown, strip_markdown


def test_render_markdown_omits_images_unsafe_links_and_styles():
    html = render_markdown(
        "**bold** ![a](https://example.com/a.png) [b](javascript:x()) [c](/logout/)\n\n| a |\n|--:|\n| 1 |"
    )
    assert "<strong>bold</strong>" in html
    assert re.findall(r'href="(.*?)"', html) == ["https://example.com/a.png"]
    assert "<table>" in html
    assert "<img" not in html
    assert "style=" not in html


@pytest.mark.parametrize(
    ("text", "expected_html"),
    [
        ("宿は**「かもめ」**です", "宿は<strong>「かもめ」</strong>です"),
        ("**注意：**Wi-Fi なし", "<strong>注意：</strong>Wi-Fi なし"),
        ("縦 * 横 * 高さ", "縦 * 横 * 高さ"),
    ],
)
def test_render_markdown_parses_emphasis_without_spaces_in_japanese(text, expected_html):
    assert render_markdown(text).strip() == f"<p>{expected_html}</p>"


@pytest.mark.parametrize(
    ("text", "expected_urls"),
    [
        ("See https://example.com/a?b=1&c=2.", ["https://example.com/a?b=1&amp;c=2"]),
        ("詳しくはhttp://example.com/をどうぞ。", ["http://example.com/"]),
        (
            "（https://example.com/wiki/東京タワー）とhttps://a.jp参照",
            ["https://example.com/wiki/東京タワー", "https://a.jp"],
        ),
        ("(see https://example.com/Tea_(meal))", ["https://example.com/Tea_(meal)"]),
        ("**https://example.com/__init__.py**です", ["https://example.com/__init__.py"]),
        ("[https://example.com/a](https://example.com/b)", ["https://example.com/b"]),
        ('https://example.com/"onclick=x', ["https://example.com/"]),
        ("`https://example.com` ftp://example.com https://", []),
    ],
)
def test_render_markdown_links_bare_url_without_trailing_text(text, expected_urls):
    assert re.findall(r'<a href="(.*?)" rel="noreferrer nofollow"', render_markdown(text)) == expected_urls


def test_render_markdown_skips_table_with_more_cells_than_characters():
    assert "<td" not in render_markdown("|a" * 250 + "\n" + "|-" * 250 + "\n" + "a\n" * 500)


@given(
    st.lists(st.sampled_from([*"<>\"'&[]()!`*\n |-:#", "a", "img", "script", "https://a", "data:", "&lt;"]))
)
def test_rendering_emits_only_allowed_tags_for_any_text(fragments):
    text = "".join(fragments)
    allowed_tags = {
        "p",
        "br",
        "em",
        "strong",
        "a",
        "code",
        "pre",
        "ul",
        "ol",
        "li",
        "h4",
        "hr",
        "blockquote",
        "mark",
    }
    allowed_tags |= {"table", "thead", "tbody", "tr", "th", "td"}
    for html in (render_markdown(text), highlight_words(strip_markdown(text), fragments[:2])):
        assert set(re.findall(r"</?(\w*)", html)) <= allowed_tags
