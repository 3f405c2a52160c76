"""A model's layers when none is named: its repeated blocks."""

from collections.abc import Iterator

from torch import nn

type _Named = tuple[str, nn.Module]

_STACKS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
# In eval mode these repeat their input.
_PASSIVE = (nn.Identity, nn.Flatten, nn.Unflatten, nn.modules.dropout._DropoutNd)
# Children that hold or compute a module's weights, not its activations.
_WEIGHT_HOLDERS = ("parametrizations", "_packed_params")
# What the field calls a stage's row of blocks. Other rows, such as "experts" or "heads", run side by side.
_ROW_NAMES = ("blocks", "layers")
# What a Hugging Face model stacks before its blocks: embeddings, and the convolutions that cut a waveform into frames.
_FRONT_ENDS = ("embed", "feature_extractor.conv_layers.")


def default_layers(model: nn.Module) -> dict[str, nn.Module]:
    """The repeated blocks of a deep model; failing those, the innermost modules of a plain one."""
    members, is_configured = dict(_stack_members("", model)), configured_part(model) is not None
    if is_configured:
        members = {name: each for name, each in members.items() if not any(part in name for part in _FRONT_ENDS)}
    # ALBERT runs one block many times, and a distilled model may have only one.
    if sum(map(is_block, members.values())) < (1 if is_configured else 2):
        members = {name: module for name, module in descendants(model) if not _children("", module)}
    first_names = {module: name for name, module in reversed(members.items())}
    chosen = {
        name: each for name, each in members.items() if first_names[each] == name and not isinstance(each, _PASSIVE)
    }
    return chosen or {"": model}


def is_block(module: nn.Module) -> bool:
    return bool(_children("", module)) and next(module.parameters(), None) is not None


def descendants(model: nn.Module) -> Iterator[_Named]:
    """Each module below the model once, under its first name."""
    for name, module in model.named_modules():
        if name and set(name.split(".")).isdisjoint(_WEIGHT_HOLDERS):
            yield name, module


def configured_parts(model: nn.Module) -> Iterator[nn.Module]:
    """The Hugging Face model that this is, or those that it wraps."""
    if hasattr(getattr(model, "config", None), "model_type"):
        yield model
    else:
        for child in model.children():
            yield from configured_parts(child)


def configured_part(model: nn.Module) -> nn.Module | None:
    return next(configured_parts(model), None)


def _stack_members(name: str, module: nn.Module) -> Iterator[_Named]:
    holds_blocks = _holds_blocks(module)
    for child_name, child in _children(name, module):
        if not holds_blocks:
            yield from _stack_members(child_name, child)
        elif (row := _row_of_stage(child_name, child)) is None:
            yield child_name, child
        else:
            yield from _stack_members(*row)


def _holds_blocks(module: nn.Module) -> bool:
    return isinstance(module, _STACKS) and any(map(is_block, module.children()))


def _row_of_stage(name: str, module: nn.Module) -> _Named | None:
    """The row of blocks that a member of a stack mainly consists of, as a ResNet's or a Swin's stage does."""
    if isinstance(module, _STACKS):
        return (name, module) if _holds_blocks(module) or not isinstance(module, nn.Sequential) else None
    parts = _children(name, module)
    for part_name, part in parts:
        if _holds_blocks(part) and len({type(block) for block in part.children()}) == 1:
            # Beside its blocks, a stage has at most a projection that changes the resolution.
            beside = sum(_matrices(other) for _, other in parts if other is not part)
            deep = part_name.endswith(_ROW_NAMES) and all(_matrices(block) > 1 for block in part.children())
            if len(parts) == 1 or (deep and beside <= 1):
                return part_name, part
    return None


def _matrices(module: nn.Module) -> int:
    return sum(parameter.ndim > 1 for parameter in module.parameters())


def _children(name: str, module: nn.Module) -> list[_Named]:
    if isinstance(module, nn.MultiheadAttention):  # it reads its child's weights and never calls it
        return []
    children = module.named_children()
    return [(f"{name}.{key}" if name else key, child) for key, child in children if key not in _WEIGHT_HOLDERS]
