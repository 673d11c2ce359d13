"""Fail a test that renders an undefined variable or attribute in one of the project's templates.

pytest-django's --fail-on-template-vars ignores `{% if %}` and `{% for %}`, and also checks Django's admin
templates, which rely on undefined variables.
"""

import inspect
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.template.base import Node, Variable, VariableDoesNotExist

TEMPLATES_DIRECTORY = Path(__file__).resolve().parents[2] / "templates"
# (template name, variable) pairs that may be undefined.
OPTIONAL_VARIABLES = {("admin/base_site.html", "subtitle"), ("web/import.html", "report")}


@pytest.fixture(autouse=True)
def fail_on_undefined_template_variables():
    # Asserted at teardown, because `{% if %}` suppresses exceptions and a server thread may do the rendering.
    with record_undefined_variables() as undefined_variables:
        yield
    assert not undefined_variables - OPTIONAL_VARIABLES


@contextmanager
def record_undefined_variables(directory=TEMPLATES_DIRECTORY):
    """Yield a set that collects (template name, variable) for each failed lookup in a template in `directory`.

    A lookup on None is not recorded, so that a template may follow a nullable relation.
    """
    undefined_variables = set()
    original_resolve = Variable.resolve

    def resolve_and_record(variable, context):
        try:
            return original_resolve(variable, context)
        except VariableDoesNotExist as error:
            _attribute, parent = error.params
            origin = _get_current_origin()
            if parent is not None and origin and Path(origin.name).is_relative_to(directory):
                undefined_variables.add((origin.template_name, variable.var))
            raise

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Variable, "resolve", resolve_and_record)
        yield undefined_variables


def _get_current_origin():
    """Return the origin of the innermost template node that is being rendered, or None."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not Node.render_annotated.__code__:
        frame = frame.f_back
    return frame.f_locals["self"].origin if frame else None
