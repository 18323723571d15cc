"""Export eight architectures with drawn weights, each with both of PyTorch's exporters, as cases for race.py.

    python benchmarks/make_breadth.py FOLDER [NAME ...]

Their batch sizes and lengths are odd on purpose. It needs torch, transformers and onnxscript, and no network.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from torch import nn


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()

        def block(before, after):
            halves = ((nn.Conv2d(c, after, 3, padding=1), nn.GroupNorm(8, after), nn.SiLU()) for c in (before, after))
            return nn.Sequential(*(layer for half in halves for layer in half))

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(x := block(nn.functional.max_pool2d(x, 2) if skips else x))
        for grow, block, skip in zip(self.grow, self.up, skips[-2::-1]):
            x = block(torch.cat([grow(x), skip], 1))
        return self.head(x)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.tags = nn.Embedding(1000, 128), nn.Linear(512, 17)
        self.layers = nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)

    def forward(self, ids):
        return self.tags(self.layers(self.words(ids))[0]).log_softmax(-1)


class First(nn.Module):
    """The first output of a model of `transformers`, which takes its inputs by name."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs)))[0]


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[-1, -5:] = 0
    return {"input_ids": torch.randint(3, 999, (batch, length)), "attention_mask": mask}


def trocr():
    size = {"d_model": 256, "decoder_layers": 6, "decoder_attention_heads": 8, "decoder_ffn_dim": 1024}
    return hf.TrOCRForCausalLM(
        hf.TrOCRConfig(**size, vocab_size=8001, cross_attention_hidden_size=384, use_cache=False)
    )


# The model, its inputs, and which of their axes are left open.
MODELS = {
    "t5": (lambda: hf.T5EncoderModel(hf.T5Config()), tokens(3, 77), (0, 1)),
    "mpnet": (lambda: hf.MPNetModel(hf.MPNetConfig()), tokens(13, 181), (0, 1)),
    "wav2vec2": (lambda: hf.Wav2Vec2Model(hf.Wav2Vec2Config()), {"input_values": torch.randn(2, 83211)}, (0, 1)),
    "dinov2": (
        lambda: hf.Dinov2Model(hf.Dinov2Config(hidden_size=384, num_attention_heads=6)),
        {"pixel_values": torch.randn(5, 3, 224, 224)},
        (0,),
    ),
    "trocr": (
        trocr,
        {"input_ids": tokens(3, 29)["input_ids"], "encoder_hidden_states": torch.randn(3, 578, 384)},
        (0,),
    ),
    "mobilenet": (
        lambda: hf.MobileNetV2Model(hf.MobileNetV2Config(initializer_range=0.15)),
        {"pixel_values": torch.randn(7, 3, 224, 224)},
        (0,),
    ),
    "unet": (UNet, {"x": torch.randn(3, 3, 264, 328)}, (0, 2, 3)),
    "lstm": (Tagger, {"ids": tokens(9, 151)["input_ids"]}, (0, 1)),
}


def export(name, folder):
    make, feeds, open_axes = MODELS[name]
    model = make()
    model = (First(model, list(feeds)) if isinstance(model, hf.PreTrainedModel) else model).eval()
    axes, inputs = {axis: f"size{axis}" for axis in open_axes}, tuple(feeds.values())
    shapes = (axes,) * len(inputs)
    settings = {
        "script": {"dynamo": False, "opset_version": 17, "dynamic_axes": dict.fromkeys(feeds, axes)},
        "dynamo": {"dynamo": True, "dynamic_shapes": (shapes,) if isinstance(model, First) else shapes},
    }
    for exporter, options in settings.items():
        stem, case = folder / f"{name}-{exporter}", "x".join(str(inputs[0].shape[axis]) for axis in open_axes)
        torch.onnx.export(model, inputs, f"{stem}.onnx", input_names=list(feeds), external_data=False, **options)
        np.savez(f"{stem}.{case}.npz", **{key: value.numpy() for key, value in feeds.items()})


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[2:] or MODELS:
        torch.manual_seed(0)
        export(chosen, Path(sys.argv[1]))
