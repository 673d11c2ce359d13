import pytest
from django.template import Context, Engine

from tests.web.template_checks import record_undefined_variables


@pytest.mark.parametrize(
    ("source", "expected_variables"),
    [
        ("{{ missing }}", {"missing"}),
        ("{{ text.missing|upper }}", {"text.missing"}),
        ("{% if not text or missing %}{% endif %}", {"missing"}),
        ("{% for item in missing %}{% endfor %}", {"missing"}),
        ("{{ text.upper }}{{ null.attribute }}", set()),
    ],
)
def test_record_undefined_variables_collects_failed_lookups_except_on_none(
    tmp_path, source, expected_variables
):
    (tmp_path / "page.html").write_text(source)
    template = Engine(dirs=[tmp_path]).get_template("page.html")
    with record_undefined_variables(tmp_path) as undefined_variables:
        template.render(Context({"text": "a", "null": None}))
    assert undefined_variables == {("page.html", variable) for variable in expected_variables}
