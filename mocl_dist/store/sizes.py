"""How many numbers a stage keeps."""

import json
import math
from collections import Counter

WEIGHTS = "weights.safetensors"  # a stage's file


def sizes_in(weights: bytes) -> dict[str, int]:
    """By group of tensors, such as "module" or "state". It reads the file's header, and needs no PyTorch."""
    header = json.loads(weights[8 : 8 + int.from_bytes(weights[:8], "little")])
    sizes: Counter[str] = Counter()
    for name, tensor in header.items():
        sizes[name.partition(".")[0]] += math.prod(tensor["shape"])
    return dict(sizes)
