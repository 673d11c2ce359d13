"""Patch opoo by name. A name that does not exist raises AttributeError, so a rename cannot disable a patch."""

import sys
from types import ModuleType

PRODUCT_PACKAGES = ("agent", "memory", "opoo")


def patch_attribute(target, name, value):
    """Set the existing attribute `name` of `target` to `value`.

    If `target` is a module and the attribute is callable, also rebind it in each loaded product module that
    imported it with `from target import name`. Modules that load later import `value`.
    """
    original = getattr(target, name)
    setattr(target, name, value)
    if isinstance(target, ModuleType) and callable(original):
        for module_name, module in list(sys.modules.items()):
            if module_name.partition(".")[0] in PRODUCT_PACKAGES and vars(module).get(name) is original:
                setattr(module, name, value)


def wrap_attribute(target, name):
    """Return a decorator that patches `name` with a wrapper, whose first argument is the original function."""

    def install_wrapper(wrapper):
        original = getattr(target, name)
        patch_attribute(target, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
        return wrapper

    return install_wrapper
