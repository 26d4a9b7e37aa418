"""Trains a small model with PyTorch. Its RMSNorm, forward and backward, is rmsnorm.cpp."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import dlspan

lib = dlspan.compile(Path(__file__).with_name("rmsnorm.cpp"))
# The export names its backward, so lib.rmsnorm would do too. This is its torch.ops operator.
rmsnorm = dlspan.torch.register(lib.rmsnorm)


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return rmsnorm(x, self.weight)


def train(norm: Callable[[int], nn.Module] = RMSNorm, steps: int = 100) -> list[float]:
    """Fits the product of two numbers, and returns the loss at each step."""
    torch.manual_seed(0)
    x = torch.randn(8, 32, 2)
    target = x.prod(-1, keepdim=True)
    model = nn.Sequential(nn.Linear(2, 32), norm(32), nn.GELU(), nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    ours, theirs = train(), train(lambda width: nn.RMSNorm(width, eps=1e-6))
    print("step  rmsnorm.cpp  nn.RMSNorm")
    for step in (0, 10, 25, 50, 99):
        print(f"{step:4}  {ours[step]:11.5f}  {theirs[step]:10.5f}")
