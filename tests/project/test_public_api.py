"""`__all__` is the public surface: complete, documented, and with options passed by keyword."""

import importlib
import inspect

import pytest

import layersim as ls

MODULES = ["layersim", "layersim.plot", "layersim.reference", "layersim.torch"]


@pytest.fixture(params=MODULES)
def module(request):
    return importlib.import_module(request.param)


def test_every_listed_name_exists_once_and_is_documented(module):
    assert len(set(module.__all__)) == len(module.__all__)
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []


def test_every_public_function_and_class_is_listed(module):
    def is_its_own(value):
        return callable(value) and f"{getattr(value, '__module__', '')}.".startswith(f"{module.__name__}.")

    public = {name for name, value in vars(module).items() if not name.startswith("_") and is_its_own(value)}
    assert public - set(module.__all__) == set()


@pytest.mark.parametrize("name", [name for name in ls.__all__ if inspect.isfunction(getattr(ls, name))])
def test_options_are_keyword_only(name):
    parameters = inspect.signature(getattr(ls, name)).parameters.values()
    optional = {each.name for each in parameters if each.default is not each.empty and each.kind != each.KEYWORD_ONLY}
    assert optional <= {"y", "b"}  # a second layer is data, not an option
