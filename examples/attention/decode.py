"""A decoding step: plan once, and run the plan for each layer's cache."""

from pathlib import Path

import torch

import dlspan

lib = dlspan.compile(Path(__file__).with_name("attention.cpp"))

if __name__ == "__main__":
    pages = torch.randperm(96, dtype=torch.int32).reshape(3, 32)
    lengths = torch.tensor([500, 17, 260], dtype=torch.int32)
    plan = lib.plan(pages, lengths, page_size=16, heads=8, head_dim=64)
    for layer in range(4):
        k, v = torch.randn(96, 2, 16, 2, 64).unbind(1)
        out = plan.run(torch.randn(3, 8, 64), k, v)
        print(f"layer {layer}: {tuple(out.shape)}, with norm {out.norm():.3f}")
