import sys
from types import ModuleType

import pytest

from tests.simulation.patching import patch_attribute, wrap_attribute


def test_patch_attribute_raises_when_name_is_missing():
    with pytest.raises(AttributeError, match="MISSING_NAME"):
        patch_attribute(ModuleType("memory.example"), "MISSING_NAME", 1)


def test_wrap_attribute_rebinds_function_when_imported_by_name(monkeypatch):
    defining_module = ModuleType("memory.example")
    importing_module = ModuleType("agent.example")
    defining_module.get_count = importing_module.get_count = lambda: 1
    monkeypatch.setitem(sys.modules, importing_module.__name__, importing_module)

    wrap_attribute(defining_module, "get_count")(lambda original: original() + 1)

    assert defining_module.get_count() == 2
    assert importing_module.get_count() == 2
