"""The layers that a caller chooses."""

import fnmatch
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from torch import nn

from layersim._errors import unknown
from layersim.torch._blocks import default_layers, descendants

type Selector = str | re.Pattern[str] | type[nn.Module] | Callable[[str, nn.Module], bool]
type Layers = Selector | Sequence[Selector] | None


class Tap(NamedTuple):
    """A place to read activations: a module, and the way to one of the tensors that it returns."""

    module: nn.Module
    path: tuple[str, ...] = ()


class Selection:
    """The layers that `layers=` chooses in one model."""

    def __init__(self, model: nn.Module, layers: Layers) -> None:
        self.is_default = layers is None
        if layers is None:
            self._groups = {"the default choice": {name: Tap(each) for name, each in default_layers(model).items()}}
        else:
            selectors = list(layers) if isinstance(layers, Sequence) and not isinstance(layers, str) else [layers]
            if not selectors:
                raise ValueError("layers is empty: name at least one, or pass None for the default choice")
            self._groups = {repr(each): _taps(model, each) for each in selectors}
        self.taps = {name: tap for group in self._groups.values() for name, tap in group.items()}
        self._all_named = all(label == repr(next(iter(group))) for label, group in self._groups.items())

    def in_order(self, ran: Sequence[tuple[str, int]]) -> list[tuple[str, int]]:
        """Order the (module, call) pairs of a forward pass: as listed if all were named, or else as they ran."""
        names = {name for name, _ in ran}
        for label, group in self._groups.items():
            if names.isdisjoint(group):
                listed = ", ".join(map(repr, list(group)[:5]))
                name, tap = next(iter(group.items()))
                cause = "some modules run only in training, or are read for their weights alone; if their "
                cause += f"parts run, choose those with layers='{name}.*'"
                if isinstance(tap.module, nn.ModuleList | nn.ModuleDict):
                    cause = f"a list of modules is never called itself, so choose its members with '{name}.*'"
                raise ValueError(f"{label} chooses only layers that never ran ({listed}): {cause}")
        places = {name: place for place, name in enumerate(self.taps)}
        return sorted(ran, key=lambda each: places[each[0]]) if self._all_named else list(ran)


def could_mean_both(model_a: nn.Module, first: Layers, model_b: nn.Module, second: Layers) -> bool:
    """Whether `layers=(first, second)` would also make sense as two layers for each model."""
    if first == second or any(each is None or isinstance(each, list | tuple) for each in (first, second)):
        return False
    try:
        return bool(_taps(model_a, second) and _taps(model_b, first))
    except ValueError:
        return False


def _taps(model: nn.Module, selector: object) -> dict[str, Tap]:
    """A name or a pattern may end in the steps to one of several outputs, as "lstm:1:0" does."""
    path: list[str] = []
    if isinstance(selector, str) and selector not in dict(model.named_modules(remove_duplicate=False)):
        selector, *path = selector.split(":")
    return {":".join([name, *path]): Tap(module, tuple(path)) for name, module in _matches(model, selector).items()}


def _matches(model: nn.Module, selector: object) -> dict[str, nn.Module]:
    every = dict(model.named_modules(remove_duplicate=False))
    if isinstance(selector, str) and selector in every:
        return {selector: every[selector]}
    callable_ones = {
        name: module for name, module in descendants(model) if type(module).forward is not nn.Module.forward
    }
    if isinstance(selector, str):
        # Only the outermost matches, so that "blocks.*" means the blocks and not all their parts too.
        names = {name for name in callable_ones if fnmatch.fnmatchcase(name, selector)}
        found = {name for name in names if names.isdisjoint(ancestors(name))}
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


def ancestors(name: str) -> Iterator[str]:
    while name := name.rpartition(".")[0]:
        yield name
