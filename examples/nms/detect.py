"""Non-maximum suppression, called on NumPy arrays and then inside a compiled PyTorch function."""

from pathlib import Path

import numpy as np
import torch

import dlspan

lib = dlspan.compile(Path(__file__).with_name("nms.cpp"))
nms = dlspan.torch.register(lib.nms)


def detect(boxes: torch.Tensor, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The boxes that remain, and their scores."""
    scores = logits.sigmoid()
    kept = nms(boxes, scores)
    return boxes[kept], scores[kept]


if __name__ == "__main__":
    boxes = np.array([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]], dtype=np.float32)
    logits = np.array([1, 3, 2], dtype=np.float32)
    print("NumPy keeps", lib.nms(boxes, logits))

    compiled = torch.compile(detect, fullgraph=True, dynamic=True)
    print("PyTorch keeps", *compiled(torch.from_numpy(boxes), torch.from_numpy(logits)), sep="\n")
