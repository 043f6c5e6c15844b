"""A tiny model with each kind of tower, and the rows that transformers, llama.cpp and we make of a picture.
tests/towers/record.py writes the records."""

import json
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from support import families, tiny
from support.programs import BUILD, ROOT

FOLDER = ROOT / "tests/towers"
NAMES = sorted(path.stem for path in FOLDER.glob("*.json"))
# By the start of a model_type. The first stands for each row.
MARKERS = {
    ("idefics3", "smolvlm"): ["<image>", "<fake_token_around_image>", "<global-img>"],
    "gemma3": ["<image_soft_token>", "<start_of_image>", "<end_of_image>"],
    "gemma4": ["<|image|>", "<|image>", "<image|>"],
    "mistral3": ["[IMG]", "[IMG_BREAK]", "[IMG_END]"],
    "qwen": ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"],
}


@dataclass
class Checkpoint(tiny.Checkpoint):
    processor: dict = field(default_factory=dict)

    def __post_init__(self):
        """The markers take the place of the vocabulary's last tokens."""
        markers = next(found for start, found in MARKERS.items() if self.config["model_type"].startswith(start))
        model, first = self.tokenizer["model"], tiny.VOCABULARY - len(markers)
        model["vocab"] = {token: at for token, at in model["vocab"].items() if at < first}
        del model["merges"][-len(markers) :]
        added = self.tokenizer["added_tokens"]
        added += [added[0] | {"id": at, "content": marker} for at, marker in enumerate(markers, first)]
        self.config = self.config | {"image_token_id": first, "image_token_index": first}

    def save(self, name="model"):
        folder = super().save(name)
        (folder / "preprocessor_config.json").write_text(json.dumps(self.processor))
        return folder


def weights(shapes, model_type):
    """Those of a family, with each matrix of patches scaled as a whole, and bounds that many values pass."""
    tensors = families.weights(shapes, model_type)
    for name, values in tensors.items():
        if values.ndim > 3:
            values *= np.float32(np.prod(shapes[name][1:-1]) ** -0.5)
        elif name.endswith(("_min", "_max")):
            tensors[name] = np.array(values * (-1.2 if name.endswith("_min") else 1.5), np.float32)
        elif model_type == "gemma3" and name.startswith("vision") and name.endswith("weight") and values.ndim == 1:
            values += 1  # SigLIP's norms are plain.
    return tensors


@cache
def record(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def checkpoint(name, spelling="config", **settings):
    """`spelling` is as for a family."""
    config = json.loads(json.dumps(record(name)[spelling] | settings))
    tensors = weights(families.unfolded(record(name)["tensors"]), config["model_type"])
    return Checkpoint(config, tensors, processor=dict(record(name)["processor"]))


def picture(width, height, path="picture.png"):
    """Noise, so that every pixel counts."""
    from PIL import Image

    bits = np.random.PCG64(width).random_raw(height * width * 3)
    Image.fromarray(np.uint8(bits >> np.uint64(56)).reshape(height, width, 3)).save(path)
    return Path(path)


def expected(name):
    """The digest of transformers' rows for picture(*record(name)["size"])."""
    return np.reshape(record(name)["digest"], (-1, 2))


def _succeed(*command):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=900)
    assert done.returncode == 0, done.stderr[-2000:]


def rows(projector, path, width):
    """Ours, from a checkpoint or an mmproj file. `width` is that of a row."""
    _succeed(BUILD / "tests/encode_image", projector, path, "rows")
    return np.fromfile("rows", "<f4").reshape(-1, width)


def by_libmtmd(text_model, projector, path):
    """It resizes otherwise than transformers, so give it a picture that has the right size already."""
    _succeed(sys.executable, "-P", Path(__file__).with_name("mtmd.py"), text_model, projector, path, "rows.npy")
    return np.load("rows.npy")


def by_transformers(model, processor, path):
    """Those of all tiles, with what deepstack adds at the end of each row."""
    import inspect

    import torch
    from PIL import Image

    inputs = processor(Image.open(path), return_tensors="pt")
    wanted = inspect.signature(model.model.get_image_features).parameters
    with torch.no_grad():
        output = model.model.get_image_features(**{name: inputs[name] for name in inputs if name in wanted})
    parts = [output.pooler_output, *(getattr(output, "deepstack_features", None) or [])]
    return np.hstack([torch.cat([rows.reshape(-1, rows.shape[-1]) for rows in part]).numpy() for part in parts])
