"""With defaults, every architecture gives the rows that its samples give alone, however they are batched."""

import copy
import functools
import inspect

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

hf = pytest.importorskip("transformers")

from families import ENCODER, FAMILIES, LENGTHS, LONGEST, ON_THE_RIGHT, PAD, SAMPLES, T5, TARGET_LENGTHS, TOKENS  # noqa: E402

import layersim as ls  # noqa: E402
from layersim.torch import capture, compare_models  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("error::layersim.InterpretationWarning"),
    pytest.mark.filterwarnings("ignore:enable_nested_tensor"),
]


@functools.cache
def model_of(name):
    torch.manual_seed(0)
    return FAMILIES[name].build().eval()


def batches_of(name, size, side="right"):
    return [FAMILIES[name].batch(chosen.tolist(), side) for chosen in torch.arange(SAMPLES).split(size)]


@functools.cache
def alone(name):
    """For each block, each sample's rows, from plain hooks and plain calls."""
    family, model, rows = FAMILIES[name], model_of(name), {}

    def keep(block, _module, _inputs, output):
        output = output[0] if type(output) is tuple else output
        rows.setdefault(block, []).append(family.rows(block, output.data, len(rows.get(block, []))).clone().numpy())

    modules = {block: model if block == "output" else model.get_submodule(block) for block in family.blocks}
    hooks = [module.register_forward_hook(functools.partial(keep, block)) for block, module in modules.items()]
    with torch.no_grad():
        for batch in batches_of(name, 1):
            taken = inspect.signature(model.forward).parameters
            model(**{key: batch[key] for key in batch if key in taken}) if isinstance(batch, dict) else model(batch)
    for hook in hooks:
        hook.remove()
    return rows


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("size", [1, 3, LONGEST, SAMPLES])
@pytest.mark.parametrize("name", FAMILIES)
def test_rows_are_those_of_each_sample_alone(name, size, side):
    family, model = FAMILIES[name], model_of(name)
    if (remedy := family.remedies.get(side)) and size > 1:
        with pytest.raises(ValueError, match=f"padding changes.*{remedy}"):
            capture(model, batches_of(name, size, side))
        size, side = (size, "right") if remedy == ON_THE_RIGHT else (1, side)
    found = capture(model, batches_of(name, size, side))
    assert list(found) == family.blocks
    for block, expected in alone(name).items():
        assert_allclose(found[block], np.concatenate(expected), atol=2e-5, rtol=1e-4, err_msg=block)
        assert_array_equal(found.origins[block].groups, np.repeat(np.arange(SAMPLES), list(map(len, expected))))


@pytest.mark.parametrize("name", ["GPT-2", "RoBERTa", "XLNet", "Longformer", "Mamba"])
def test_a_model_matches_itself_padded_on_the_other_side(name):
    model, batch = model_of(name), FAMILIES[name].batch
    sides = tuple(functools.partial(batch, side=side) for side in ("right", "left"))
    grid = compare_models(model, model, [[0, 1, 2, 3, 4, 5], [6, 7]], preprocess=sides)
    assert_allclose(grid.diagonal(), 1, atol=1e-5)
    assert grid.n + grid.dropped == sum(LENGTHS)


@pytest.mark.parametrize("name", ["GPT-2", "RoBERTa"])
def test_a_loss_sees_left_padding_where_it_was(name):
    def loss(output, _batch):
        return output[0][:, -1].square().mul(torch.arange(output[0].shape[-1])).sum(1)

    found, expected = (capture(model_of(name), batches_of(name, size, "left"), loss=loss) for size in (4, 1))
    for block in found:
        assert_allclose(found[block], expected[block], atol=2e-5)
        assert_allclose(found.gradients[block], expected.gradients[block], atol=1e-4, rtol=1e-3)


def test_masks_and_segments_follow_their_tokens_when_padding_is_moved():
    def later_tokens(batch):
        return batch["attention_mask"].cumsum(1) > 1

    def pairs_of_tokens(batch):
        return batch["attention_mask"].cumsum(1) // 2

    options = {"mask": later_tokens, "segments": pairs_of_tokens, "outliers": "keep"}
    found = capture(model_of("BERT"), batches_of("BERT", 4, "left"), **options)["encoder.layer.1"]
    texts = alone("BERT")["encoder.layer.1"]
    assert_allclose(found, [text[i : i + 2].mean(0) for text in texts for i in range(1, len(text), 2)], atol=2e-5)


@pytest.mark.parametrize(("name", "half"), [("T5", "decoder.block.*"), ("CLIP", "text_model.encoder.layers.*")])
def test_halves_with_different_rows_are_compared_as_the_error_says(name, half):
    model, batches = model_of(name), batches_of(name, 3)
    with pytest.raises(ValueError, match=r"layers=.*features='mean' and channel_axis=-1"):
        compare_models(model, None, batches)
    one_half = compare_models(model, None, batches, layers=half, outliers="keep")
    assert one_half.n == sum(TARGET_LENGTHS if name == "T5" else LENGTHS)
    pooled = compare_models(model, None, batches, features="mean", channel_axis=-1, outliers="keep")
    assert (pooled.n, list(pooled.rows)) == (SAMPLES, FAMILIES[name].blocks)
    if name == "T5":
        first, *_, last = ([each.mean(0) for each in rows] for rows in alone(name).values())
        assert pooled[0, -1] == pytest.approx(ls.reference.cka(first, last, debiased=True), abs=1e-5)


def test_an_encoder_decoder_without_a_head_decodes_the_labels():
    bare = hf.T5Model(hf.T5Config(**T5))
    bare.load_state_dict(model_of("T5").state_dict(), strict=False)
    found = capture(bare, batches_of("T5", 3))
    assert_allclose(found["decoder.block.1"], np.concatenate(alone("T5")["decoder.block.1"]), atol=2e-5)


def test_a_decoders_own_ids_are_padded_where_their_labels_end():
    model, batches = model_of("BART"), batches_of("BART", 3)
    for batch in batches:
        shifted = model.prepare_decoder_input_ids_from_labels(batch["labels"])
        batch["decoder_input_ids"] = shifted.masked_fill(batch["labels"] == -100, model.config.pad_token_id)
        batch["labels"][:, 0] = -100  # a prompt, which is read but not predicted
    block = "model.decoder.layers.1"
    assert_allclose(capture(model, batches)[block], np.concatenate(alone("BART")[block]), atol=2e-5)
    for batch in batches:
        del batch["labels"]
    assert_allclose(capture(model, batches)[block], np.concatenate(alone("BART")[block]), atol=2e-5)


def test_a_layer_that_no_mask_fits_takes_the_callers():
    model, batches, layer = model_of("Wav2Vec2"), batches_of("Wav2Vec2", 3), "feature_extractor.conv_layers.0"
    with pytest.raises(ValueError, match=r"does not fit: pass mask= .*or mask=False"):
        capture(model, batches, layers=layer)

    def frames(batch):
        counts = (batch["attention_mask"].sum(1, keepdim=True) - 10) // 5 + 1
        return torch.arange(counts.max()) < counts

    found = capture(model, batches, layers=layer, mask=frames, channel_axis=1)
    options = {"features": "positions", "channel_axis": 1}
    expected = capture(model, batches_of("Wav2Vec2", 1), layers=layer, mask=False, **options)
    assert_allclose(found[layer], expected[layer], atol=2e-5)


def test_a_random_model_matches_its_copy_and_says_so():
    model = model_of("ViT-MAE")
    batches = [{"pixel_values": batch["pixel_values"]} for batch in batches_of("ViT-MAE", 4)]
    state = torch.get_rng_state()
    with pytest.warns(ls.InterpretationWarning, match="random in eval mode.*'noise'"):
        grid = compare_models(model, model, batches)
    assert_allclose(grid.diagonal(), 1, atol=1e-5)
    assert torch.equal(torch.get_rng_state(), state)


class Wrapper(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner


def check_last_block(name, found):
    assert_allclose(list(found.values())[-1], np.concatenate(list(alone(name).values())[-1]), atol=2e-5)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", ["T5", "BART"])
def test_labels_may_be_padded_by_the_tokeniser(name, side):
    batches = [
        batch | {"labels": batch["labels"].where(batch["labels"] > 0, PAD)} for batch in batches_of(name, 3, side)
    ]
    check_last_block(name, capture(model_of(name), batches))


def test_a_wrapped_decoder_has_its_own_mask_where_both_halves_are_as_long():
    class Translator(Wrapper):
        def forward(self, input_ids, attention_mask, labels):
            return self.inner(input_ids, attention_mask, labels=labels)

    check_last_block("T5", capture(Translator(model_of("T5")), batches_of("T5", SAMPLES)))


FORMS = {
    "arguments": lambda ids, mask: ((ids, mask), None),
    "a row of a data set": lambda ids, mask: (ids, mask, torch.zeros(len(ids))),
    "bare ids": lambda ids, mask: ids,
    "another key": lambda ids, mask: {"input_ids": ids, "mask": mask},
}


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["BERT", "Llama"])
def test_padding_is_found_in_any_form_of_batch(name, form, side):
    check_last_block(
        name, capture(model_of(name), [FORMS[form](*batch.values()) for batch in batches_of(name, 4, side)])
    )


def test_left_padding_that_a_model_of_ones_own_mishandles_is_refused():
    class Renaming(Wrapper):
        def forward(self, ids, mask):
            return self.inner(ids, attention_mask=mask)

    def captured(side):
        batches = [dict(zip(("ids", "mask"), batch.values(), strict=True)) for batch in batches_of("BERT", 4, side)]
        return capture(Renaming(model_of("BERT")), batches)

    with pytest.raises(ValueError, match=ON_THE_RIGHT):
        captured("left")
    check_last_block("BERT", captured("right"))


def test_a_shared_block_and_shared_positions():
    albert = hf.AlbertModel(hf.AlbertConfig(**TOKENS, **ENCODER, embedding_size=4))
    batches, block = batches_of("BERT", LONGEST), "encoder.albert_layer_groups.0.albert_layers.0"
    assert list(capture(albert, batches)) == [block, f"{block}#2"]
    found = capture(albert, batches, layers="*.position_embeddings")["embeddings.position_embeddings"]
    table = albert.embeddings.position_embeddings.weight.detach()
    assert_array_equal(found, torch.cat([table[:length] for length in LENGTHS]))


def test_a_batch_of_empty_texts_is_skipped():
    nothing = {key: torch.zeros(1, 0, dtype=torch.long) for key in ("input_ids", "attention_mask")}
    check_last_block("GPT-2", capture(model_of("GPT-2"), [nothing, *batches_of("GPT-2", 3)]))


def test_the_padding_id_is_a_token_where_it_occurs_anywhere():
    ids = torch.tensor([[5, PAD, 7, 8], [PAD, 6, 9, PAD]])
    assert len(capture(model_of("BERT"), ids).groups) == ids.numel()


def test_a_second_text_goes_by_its_own_mask():
    class Siamese(Wrapper):
        def forward(self, input_ids, attention_mask, other_ids, other_mask):
            return self.inner(other_ids, other_mask), self.inner(input_ids=input_ids, attention_mask=attention_mask)

    text = FAMILIES["BERT"].batch
    ids, mask = text(list(range(SAMPLES)), "right").values()
    found = capture(
        Siamese(model_of("BERT")),
        {"input_ids": ids, "attention_mask": mask, "other_ids": ids.flip(0), "other_mask": mask.flip(0)},
    )
    check_last_block("BERT", found)
    assert_allclose(found["inner.encoder.layer.1"], np.concatenate(alone("BERT")["encoder.layer.1"][::-1]), atol=2e-5)


def test_time_first_blocks_are_told_from_samples_after_padding_has_moved():
    model = copy.deepcopy(model_of("XLNet"))
    model.config.summary_type = "first"
    check_last_block("XLNet", capture(model, batches_of("XLNet", LONGEST, "left")))
