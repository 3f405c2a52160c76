"""The architectures that people compare, built small, with samples of several lengths and ways to batch them."""

import dataclasses
from collections.abc import Callable

import torch
import transformers as hf
from tiny_models import noise
from torch import nn

VOCABULARY, PAD, SAMPLES, LONGEST = 40, 1, 8, 6
LENGTHS = [6, 3, 5, 2, 6, 4, 6, 5]
TARGET_LENGTHS = [2, 6, 4, 3, 5, 6, 3, 4]


def ids(lengths, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(3, VOCABULARY, (length,), generator=generator) for length in lengths]


def pad(sequences, side, value=0):
    return nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=value, padding_side=side)


def mask_of(sequences, side):
    return pad([torch.ones(len(each), dtype=torch.long) for each in sequences], side)


TEXTS, TARGETS, IMAGES = ids(LENGTHS), ids(TARGET_LENGTHS, 1), noise(SAMPLES, 3, 16, 16)
VECTORS = [noise(length, 8, seed=i) for i, length in enumerate(LENGTHS)]
TARGET_VECTORS = [noise(length, 8, seed=50 + i) for i, length in enumerate(TARGET_LENGTHS)]
WAVES = [noise(20 * length + 3 * i, seed=i) for i, length in enumerate(LENGTHS)]


def pick(items, chosen):
    return [items[i] for i in chosen]


def text(chosen, side):
    texts = pick(TEXTS, chosen)
    return {"input_ids": pad(texts, side, PAD), "attention_mask": mask_of(texts, side)}


def translation(chosen, side):
    return {**text(chosen, side), "labels": pad(pick(TARGETS, chosen), side, -100)}


def images(chosen, _side):
    return {"pixel_values": IMAGES[chosen]}


def images_with_noise(chosen, side):
    return {**images(chosen, side), "noise": noise(SAMPLES, 16, seed=9)[chosen]}


def captioned(chosen, side):
    return {**text(chosen, side), **images(chosen, side)}


def waves(chosen, side):
    sounds = pick(WAVES, chosen)
    return {"input_values": pad(sounds, side), "attention_mask": mask_of(sounds, side)}


def speech(chosen, side):
    """Whisper's spectrograms always have the same length."""
    frames = [noise(2 * LENGTHS[i], 4, seed=i) for i in chosen] + [torch.zeros(2 * LONGEST, 4)]
    return {
        "input_features": pad(frames, side)[:-1].transpose(1, 2),
        "attention_mask": mask_of(frames, side)[:-1],
        "labels": pad(pick(TARGETS, chosen), side, -100),
    }


def time_first_pair(chosen, side):
    source, target = pick(VECTORS, chosen), pick(TARGET_VECTORS, chosen)
    padding = mask_of(source, side) == 0
    return {
        "src": pad(source, side).transpose(0, 1),
        "tgt": pad(target, side).transpose(0, 1),
        "src_key_padding_mask": padding,
        "memory_key_padding_mask": padding,
        "tgt_key_padding_mask": mask_of(target, side) == 0,
    }


def time_first_vectors(chosen, side):
    vectors = pick(VECTORS, chosen)
    return {"input": pad(vectors, side).transpose(0, 1), "attention_mask": mask_of(vectors, side)}


def packed(chosen, _side):
    return nn.utils.rnn.pack_sequence(pick(VECTORS, chosen), enforce_sorted=False)


def numbered(*paths, count=2):
    return [f"{path}.{i}" for path in paths for i in range(count)]


@dataclasses.dataclass(frozen=True)
class Family:
    build: Callable
    batch: Callable
    blocks: list
    #: From a block's name, its output for sample i alone, and i, to the rows that it should give.
    rows: Callable = lambda name, output, i: output[0]
    #: For each side on which padding cannot be undone, the remedy that the error must offer.
    remedies: dict = dataclasses.field(default_factory=dict)


def flat(_name, output, _i):
    return output.reshape(1, -1)


def time_first(_name, output, _i):
    return output[:, 0]


def unpadded(name, output, i):
    return output[0] if "decoder" in name else output[0, : LENGTHS[i]]


def of(model, config, **settings):
    return lambda: getattr(hf, model)(getattr(hf, config)(**settings))


TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": 0, "eos_token_id": 2}
# Weights of the usual size would leave a small model's blocks near the identity, which hides mistakes.
ENCODER = {
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
}
DECODER = {**TOKENS, **ENCODER, "num_key_value_heads": 1}
BOTH_HALVES = {**TOKENS, "d_model": 8, "decoder_start_token_id": 0, "init_std": 0.3} | {
    f"{half}_{name}": value
    for half in ("encoder", "decoder")
    for name, value in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 12))
}
T5 = {**TOKENS, "d_model": 8, "d_kv": 4, "d_ff": 12, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": PAD}
PATCHES = {**ENCODER, "image_size": 16, "patch_size": 4}
WAV2VEC2 = {
    **ENCODER,
    "conv_dim": (8, 8),
    "conv_stride": (5, 4),
    "conv_kernel": (10, 4),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
ONE_SAMPLE, ON_THE_RIGHT = "of one sample each", "pad on the right"

FAMILIES = {
    "GPT-2": Family(
        of("GPT2LMHeadModel", "GPT2Config", **TOKENS, n_embd=8, n_layer=2, n_head=2), text, numbered("transformer.h")
    ),
    "Llama": Family(of("LlamaModel", "LlamaConfig", **DECODER), text, numbered("layers")),
    "Qwen": Family(of("Qwen2ForCausalLM", "Qwen2Config", **DECODER), text, numbered("model.layers")),
    "Mixtral": Family(of("MixtralModel", "MixtralConfig", **DECODER, num_local_experts=3), text, numbered("layers")),
    "Mamba": Family(
        of("MambaModel", "MambaConfig", **TOKENS, hidden_size=8, state_size=4, num_hidden_layers=2),
        text,
        numbered("layers"),
    ),
    "BERT": Family(of("BertModel", "BertConfig", **TOKENS, **ENCODER), text, numbered("encoder.layer")),
    "RoBERTa": Family(of("RobertaModel", "RobertaConfig", **TOKENS, **ENCODER), text, numbered("encoder.layer")),
    "XLNet": Family(
        of("XLNetModel", "XLNetConfig", **TOKENS, d_model=8, n_layer=2, n_head=2, d_inner=12, initializer_range=0.3),
        text,
        numbered("layer"),
        time_first,
    ),
    "Longformer": Family(
        of("LongformerModel", "LongformerConfig", **TOKENS, **ENCODER, attention_window=4),
        text,
        numbered("encoder.layer"),
        unpadded,
    ),
    "T5": Family(
        of("T5ForConditionalGeneration", "T5Config", **T5), translation, numbered("encoder.block", "decoder.block")
    ),
    "BART": Family(
        of("BartForConditionalGeneration", "BartConfig", **BOTH_HALVES),
        translation,
        numbered("model.encoder.layers", "model.decoder.layers"),
    ),
    "ViT": Family(of("ViTModel", "ViTConfig", **PATCHES), images, numbered("layers"), flat),
    "ViT-MAE": Family(of("ViTMAEModel", "ViTMAEConfig", **PATCHES), images_with_noise, numbered("layers"), flat),
    "Swin": Family(
        of(
            "SwinModel",
            "SwinConfig",
            image_size=16,
            patch_size=2,
            embed_dim=4,
            depths=[2, 2],
            num_heads=[1, 2],
            window_size=2,
        ),
        images,
        numbered("encoder.layers.0.blocks", "encoder.layers.1.blocks"),
        flat,
    ),
    "ConvNeXt": Family(
        of("ConvNextModel", "ConvNextConfig", num_stages=2, hidden_sizes=[6, 8], depths=[2, 2], patch_size=2),
        images,
        numbered("encoder.stages.0.layers", "encoder.stages.1.layers"),
        flat,
    ),
    "ResNet": Family(
        of("ResNetModel", "ResNetConfig", embedding_size=4, hidden_sizes=[8, 16], depths=[2, 2]),
        images,
        numbered("encoder.stages.0.layers", "encoder.stages.1.layers"),
        flat,
    ),
    "CLIP": Family(
        # Its images have 5 positions, as some batches of texts do.
        of("CLIPModel", "CLIPConfig", text_config={**TOKENS, **ENCODER}, vision_config={**PATCHES, "patch_size": 8}),
        captioned,
        numbered("vision_model.encoder.layers", "text_model.encoder.layers"),
        lambda name, output, i: output[0] if "text" in name else output.reshape(1, -1),
    ),
    "Whisper": Family(
        of(
            "WhisperForConditionalGeneration",
            "WhisperConfig",
            **BOTH_HALVES,
            num_mel_bins=4,
            max_source_positions=LONGEST,
        ),
        speech,
        numbered("model.encoder.layers", "model.decoder.layers"),
        unpadded,
    ),
    "Wav2Vec2": Family(
        of("Wav2Vec2Model", "Wav2Vec2Config", **WAV2VEC2, feat_extract_norm="layer", do_stable_layer_norm=True),
        waves,
        numbered("encoder.layers"),
    ),
    # It normalises each channel over time, padding included.
    "Wav2Vec2 with group norm": Family(
        of("Wav2Vec2Model", "Wav2Vec2Config", **WAV2VEC2),
        waves,
        numbered("encoder.layers"),
        remedies={"left": ONE_SAMPLE, "right": ONE_SAMPLE},
    ),
    "Transformer": Family(
        lambda: nn.Transformer(8, 2, 2, 2, 12),
        time_first_pair,
        numbered("encoder.layers", "decoder.layers"),
        time_first,
    ),
    "LSTM": Family(lambda: nn.LSTM(8, 5, 2), time_first_vectors, ["output"], time_first, {"left": ON_THE_RIGHT}),
    "LSTM of packed sequences": Family(
        lambda: nn.LSTM(8, 5, bidirectional=True), packed, ["output"], lambda name, output, i: output
    ),
}
