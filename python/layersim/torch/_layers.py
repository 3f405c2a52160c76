"""Which of a model's modules count as its layers."""

import fnmatch
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from torch import nn

from layersim._errors import unknown

Selector: TypeAlias = str | re.Pattern[str] | type[nn.Module] | Callable[[str, nn.Module], bool]
Layers: TypeAlias = Selector | Sequence[Selector] | None
_Named: TypeAlias = tuple[str, nn.Module]

_STACKS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
# In eval mode these repeat their input.
_PASSIVE = (nn.Identity, nn.Flatten, nn.Unflatten, nn.modules.dropout._DropoutNd)
# Children that hold or compute a module's weights, not its activations.
_WEIGHT_HOLDERS = ("parametrizations", "_packed_params")


class Selection:
    """The modules that `layers=` chooses in one model."""

    def __init__(self, model: nn.Module, layers: Layers) -> None:
        self.is_default = layers is None
        if layers is None:
            self._groups = {"the default choice": _default_layers(model)}
        else:
            selectors = list(layers) if isinstance(layers, Sequence) and not isinstance(layers, str) else [layers]
            if not selectors:
                raise ValueError("layers is empty: name at least one, or pass None for the default choice")
            self._groups = {repr(each): _matches(model, each) for each in selectors}
        self.modules = {name: module for group in self._groups.values() for name, module in group.items()}
        self._all_named = all(label == repr(next(iter(group))) for label, group in self._groups.items())

    def in_order(self, ran: Sequence[tuple[str, int]]) -> list[tuple[str, int]]:
        """Order the (module, call) pairs of a forward pass: as listed if all were named, or else as they ran."""
        names = {name for name, _ in ran}
        for label, group in self._groups.items():
            if names.isdisjoint(group):
                listed = ", ".join(map(repr, list(group)[:5]))
                raise ValueError(
                    f"{label} chooses only layers that never ran ({listed}): a ModuleList is never called itself, "
                    "and some modules run only in training or are read for their weights alone"
                )
        places = {name: place for place, name in enumerate(self.modules)}
        return sorted(ran, key=lambda each: places[each[0]]) if self._all_named else list(ran)


def could_mean_both(model_a: nn.Module, first: Layers, model_b: nn.Module, second: Layers) -> bool:
    """Whether `layers=(first, second)` would also make sense as two layers for each model."""
    if first == second or any(each is None or isinstance(each, list | tuple) for each in (first, second)):
        return False
    try:
        return bool(_matches(model_a, second) and _matches(model_b, first))
    except ValueError:
        return False


def _matches(model: nn.Module, selector: object) -> dict[str, nn.Module]:
    every = dict(model.named_modules(remove_duplicate=False))
    if isinstance(selector, str) and selector in every:
        return {selector: every[selector]}
    callable_ones = {
        name: module for name, module in _descendants(model) if type(module).forward is not nn.Module.forward
    }
    if isinstance(selector, str):
        # Only the outermost matches, so that "blocks.*" means the blocks and not all their parts too.
        names = {name for name in callable_ones if fnmatch.fnmatchcase(name, selector)}
        found = {name for name in names if names.isdisjoint(_ancestors(name))}
        if not found:
            raise unknown("layer", selector, filter(None, every))
    elif isinstance(selector, re.Pattern):
        found = set(filter(selector.fullmatch, callable_ones))
    elif isinstance(selector, type):
        found = {name for name, module in callable_ones.items() if isinstance(module, selector)}
    elif isinstance(selector, nn.Module):
        found = {name for name, module in callable_ones.items() if module is selector}
    elif callable(selector):
        found = {name for name, module in callable_ones.items() if selector(name, module)}
    else:
        raise TypeError(
            f"layers holds {selector!r}: choose layers by name, pattern, type or function of (name, module), "
            "and give two models different choices as a tuple of two"
        )
    if not found:
        kinds = ", ".join(sorted({type(module).__name__ for module in callable_ones.values()}))
        raise ValueError(f"no layer matches {selector!r}: the model has modules of the types {kinds}")
    return {name: module for name, module in callable_ones.items() if name in found}


def _default_layers(model: nn.Module) -> dict[str, nn.Module]:
    """The repeated blocks of a deep model; failing those, the innermost modules of a plain one."""
    members = dict(_stack_members("", model))
    if sum(map(_is_block, members.values())) < 2:
        members = {name: module for name, module in _descendants(model) if not _children("", module)}
    first_names = {module: name for name, module in reversed(members.items())}
    chosen = {
        name: each for name, each in members.items() if first_names[each] == name and not isinstance(each, _PASSIVE)
    }
    return chosen or {"": model}


def _stack_members(name: str, module: nn.Module) -> Iterator[_Named]:
    holds_blocks = _holds_blocks(module)
    for child_name, child in _children(name, module):
        if holds_blocks and not _is_stage(child):
            yield child_name, child
        else:
            yield from _stack_members(child_name, child)


def _is_block(module: nn.Module) -> bool:
    return bool(_children("", module)) and next(module.parameters(), None) is not None


def _holds_blocks(module: nn.Module) -> bool:
    return isinstance(module, _STACKS) and any(map(_is_block, module.children()))


def _is_stage(module: nn.Module) -> bool:
    """Whether a member of a stack is only a row of blocks itself, as each stage of a ResNet is."""
    if isinstance(module, _STACKS):
        return _holds_blocks(module) or not isinstance(module, nn.Sequential)
    parts = list(module.children())
    if len(parts) != 1 or not _holds_blocks(parts[0]):
        return False
    return len({type(block) for block in parts[0].children()}) == 1


def _children(name: str, module: nn.Module) -> list[_Named]:
    if isinstance(module, nn.MultiheadAttention):  # it reads its child's weights and never calls it
        return []
    children = module.named_children()
    return [(f"{name}.{key}" if name else key, child) for key, child in children if key not in _WEIGHT_HOLDERS]


def _descendants(model: nn.Module) -> Iterator[_Named]:
    """Each module below the model once, under its first name."""
    for name, module in model.named_modules():
        if name and set(name.split(".")).isdisjoint(_WEIGHT_HOLDERS):
            yield name, module


def _ancestors(name: str) -> Iterator[str]:
    while name := name.rpartition(".")[0]:
        yield name
