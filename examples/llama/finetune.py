"""Gives a pretrained Llama two C++ kernels, checks it against the original, and fine-tunes it.

The kernels are called as they are: nothing is registered or wrapped. It needs `transformers`, and
downloads 270 MB from Hugging Face unless it is given a model's folder or another name.
"""

import copy
import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm

import dlspan

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "A dlspan kernel is one C++ function and one signature, and any framework can call it."

here = Path(__file__).parent
rmsnorm = dlspan.compile(here / "../rmsnorm/rmsnorm.cpp").rmsnorm
swiglu = dlspan.compile(here / "activation.cpp").swiglu


class Norm(LlamaRMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return rmsnorm(x, self.weight, self.variance_epsilon)


class FeedForward(LlamaMLP):
    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(swiglu(self.gate_proj(x), self.up_proj(x)))


def with_kernels(original: nn.Module) -> nn.Module:
    model = copy.deepcopy(original)
    for module in model.modules():
        module.__class__ = {LlamaRMSNorm: Norm, LlamaMLP: FeedForward}.get(
            type(module), type(module)
        )
    return model


def compare(ours: nn.Module, original: nn.Module, tokens: Tensor) -> tuple[float, float]:
    """The error of the logits, and the worst of any parameter's gradient, relative to its norm."""

    def run(model: nn.Module) -> list[Tensor]:
        result = model(tokens, labels=tokens, use_cache=False)
        return [result.logits.detach(), *torch.autograd.grad(result.loss, [*model.parameters()])]

    errors = [
        float((a - b).norm() / b.norm()) for a, b in zip(run(ours), run(original), strict=True)
    ]
    return errors[0], max(errors[1:])


def finetune(
    model: nn.Module, tokens: Tensor, steps: int = 5, rate: float = 1e-4, backend: str = "inductor"
) -> list[float]:
    """Returns the loss at each step. The layers are alike, so they all share one compiled graph."""
    for layer in model.model.layers:
        layer.compile(fullgraph=True, backend=backend)
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main(name: str = MODEL) -> None:
    original = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    ours = with_kernels(original)
    logits, gradients = compare(ours, original, tokens)
    print(f"relative error: {logits:.1e} in the logits, at most {gradients:.1e} in a gradient")
    for title, model in (("with kernels", ours), ("original", original)):
        print(f"{title:>12}, loss:", *(f"{each:.3f}" for each in finetune(model, tokens)))


if __name__ == "__main__":
    main(*sys.argv[1:])
