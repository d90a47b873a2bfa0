"""Exports one model of the Hugging Face hub from PyTorch: export_real.py MODEL EXPORTER FOLDER.

It writes FOLDER/model.onnx or, where the exporter gives up, its reason to FOLDER/refusal.txt.
"""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import transformers

GPT2_LAYERS = 6


@dataclass(frozen=True)
class Recipe:
    network: Any
    call: Callable[..., Any]  # Takes the network, then the inputs.
    # An example of each input, and its open axes. An exporter takes a size of 1 for a fixed one.
    inputs: dict[str, tuple[Any, dict[int, str]]]
    outputs: dict[str, dict[int, str]]


class Plain(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns only tensors, as an ONNX model does."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.network = recipe.network
        self.call = recipe.call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.network, *inputs)


BATCH = {0: "batch"}
TOKENS = {0: "batch", 1: "sequence"}


def padded_mask(length: int) -> Any:
    """With nothing masked, transformers would leave the mask out of the trace."""
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, 0] = 0
    return mask


def some_tokens() -> Any:
    return torch.arange(1000, 1010).reshape(2, 5)


def resnet18() -> Recipe:
    return Recipe(
        timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True),
        lambda network, images: network(images),
        {"images": (torch.zeros(2, 3, 224, 224), {0: "batch", 2: "height", 3: "width"})},
        {"logits": BATCH},
    )


def vit() -> Recipe:
    return Recipe(
        transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224"),
        lambda network, images: network(images).logits,
        {"images": (torch.zeros(2, 3, 224, 224), BATCH)},
        {"logits": BATCH},
    )


def distilbert() -> Recipe:
    return Recipe(
        transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased"),
        lambda network, ids, mask: network(input_ids=ids, attention_mask=mask).last_hidden_state,
        {"input_ids": (some_tokens(), TOKENS), "attention_mask": (padded_mask(5), TOKENS)},
        {"hidden": TOKENS},
    )


def whisper() -> Any:
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def whisper_encoder() -> Recipe:
    return Recipe(
        whisper().model.encoder,
        lambda network, features: network(features).last_hidden_state,
        {"features": (torch.zeros(2, 80, 3000), BATCH)},
        {"hidden": BATCH},
    )


def whisper_decoder() -> Recipe:
    def call(network: Any, ids: Any, mask: Any, heard: Any) -> Any:
        decoded = network.model.decoder(
            input_ids=ids, attention_mask=mask, encoder_hidden_states=heard, use_cache=False
        )
        return network.proj_out(decoded.last_hidden_state)

    inputs = {
        "input_ids": (some_tokens(), TOKENS),
        "attention_mask": (padded_mask(5), TOKENS),
        "heard": (torch.zeros(2, 1500, 384), BATCH),
    }
    return Recipe(whisper(), call, inputs, {"logits": TOKENS})


def distilgpt2() -> Recipe:
    def call(network: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(GPT2_LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = network(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    parts = [f"{layer}.{kind}" for layer in range(GPT2_LAYERS) for kind in ("key", "value")]
    inputs = {
        "input_ids": (some_tokens(), TOKENS),
        "attention_mask": (padded_mask(8), {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(3, 8).repeat(2, 1), TOKENS),
    }
    inputs |= {f"past.{part}": (torch.zeros(2, 12, 3, 64), {0: "batch", 2: "past"}) for part in parts}
    outputs = {"logits": TOKENS} | {f"present.{part}": {0: "batch", 2: "total"} for part in parts}
    return Recipe(
        transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2"), call, inputs, outputs
    )


def bert() -> Recipe:
    def call(network: Any, ids: Any, mask: Any, types: Any) -> Any:
        return network(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state

    inputs = {
        "input_ids": (some_tokens(), TOKENS),
        "attention_mask": (padded_mask(5), TOKENS),
        "token_type_ids": (padded_mask(5), TOKENS),
    }
    network = transformers.AutoModel.from_pretrained(
        "google-bert/bert-base-uncased", attn_implementation="eager"
    )
    return Recipe(network, call, inputs, {"hidden": TOKENS})


def gpt2_attention(layer: Any, hidden: Any, past: Any, mask: Any, causal: Any) -> tuple[Any, Any]:
    """As transformers 4 spelt it, since ORT's optimiser fuses no other form."""
    query, key, value = (
        part.view(*part.shape[:-1], layer.num_heads, layer.head_dim).permute(0, 2, 1, 3)
        for part in layer.c_attn(hidden).split(layer.embed_dim, dim=2)
    )
    key, value = torch.cat((past[0], key), dim=-2), torch.cat((past[1], value), dim=-2)
    scores = query @ key.transpose(-1, -2) / layer.head_dim**0.5
    new, total = scores.size(-2), scores.size(-1)
    scores = torch.where(causal[:, :, total - new : total, :total], scores, torch.tensor(-10000.0)) + mask
    mixed = (scores.softmax(dim=-1) @ value).permute(0, 2, 1, 3).contiguous()
    return layer.c_proj(mixed.view(*mixed.shape[:-2], layer.embed_dim)), torch.stack((key, value))


def gpt2() -> Recipe:
    network = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2")
    causal = torch.ones(1, 1, network.config.n_positions, network.config.n_positions, dtype=torch.bool).tril()

    def call(network: Any, ids: Any, mask: Any, positions: Any, *pasts: Any) -> Any:
        body, presents = network.transformer, []
        mask = (1.0 - mask.view(ids.size(0), -1)[:, None, None, :].to(torch.float32)) * -10000.0
        hidden = body.wte(ids) + body.wpe(positions)
        for block, past in zip(body.h, pasts, strict=True):
            attended, present = gpt2_attention(block.attn, block.ln_1(hidden), past, mask, causal)
            hidden = attended + hidden
            hidden = hidden + block.mlp(block.ln_2(hidden))
            presents.append(present)
        return network.lm_head(body.ln_f(hidden)), *presents

    layers = range(network.config.n_layer)
    inputs = {
        "input_ids": (some_tokens(), TOKENS),
        "attention_mask": (padded_mask(8), {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(3, 8).repeat(2, 1), TOKENS),
    }
    inputs |= {f"past.{layer}": (torch.zeros(2, 2, 12, 3, 64), {1: "batch", 3: "past"}) for layer in layers}
    outputs = {"logits": TOKENS} | {f"present.{layer}": {1: "batch", 3: "total"} for layer in layers}
    return Recipe(network, call, inputs, outputs)


RECIPES = {
    make.__name__.replace("_", "-"): make
    for make in (resnet18, vit, distilbert, whisper_encoder, whisper_decoder, distilgpt2, bert, gpt2)
}


def exporter_options(exporter: str, recipe: Recipe) -> dict[str, Any]:
    axes = {name: open_axes for name, (_, open_axes) in recipe.inputs.items()}
    dynamo = {"dynamo": True, "dynamic_shapes": (tuple(axes.values()),)}
    options: dict[str, dict[str, Any]] = {
        "torchscript": {"dynamo": False, "dynamic_axes": axes | recipe.outputs},
        "dynamo": dynamo,
        "dynamo-23": dynamo | {"opset_version": 23},
    }
    return options[exporter]


def main(model: str, exporter: str, folder: str) -> None:
    recipe = RECIPES[model]()
    options = exporter_options(exporter, recipe)
    try:
        with torch.no_grad():
            torch.onnx.export(
                Plain(recipe).eval(),
                tuple(example for example, _ in recipe.inputs.values()),
                f"{folder}/model.onnx",
                input_names=list(recipe.inputs),
                output_names=list(recipe.outputs),
                verbose=False,
                **options,
            )
    except (OSError, MemoryError):
        raise  # The machine's fault, which the next try may not meet.
    except Exception as error:  # The exporters' failures share no narrower base class.
        traceback.print_exc()
        Path(folder, "refusal.txt").write_text(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
