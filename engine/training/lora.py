"""LoRA: a frozen matrix W is used as W + scale · B A, where only the thin A and B learn."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from glasschat.engine.backends.base import Pass
from glasschat.engine.backends.eager.operations import TorchOperations
from glasschat.engine.training.frozen import FrozenProduct
from glasschat.weights import assembly
from glasschat.weights.architecture.families import FAMILIES
from glasschat.weights.spec import ModelSpec, part_of
from glasschat.weights.tensors import InMemory

SCALE = 2  # peft's lora_alpha ÷ r
# The large matrices of a layer. Experts and their router stay as they are.
ADAPTED_PARTS = (
    "qkv",
    "attention_out",
    "delta_in",
    "delta_out",
    "convolution_in",
    "convolution_out",
    "mlp_in",
    "mlp_out",
)


class Module(NamedTuple):
    """A linear layer as the family has it. Our `qkv` and `mlp_in` may stack several."""

    name: str  # as in "layers.0.self_attn.q_proj"
    rows: Tensor  # which rows of our matrix are its own


def adapted_modules(spec: ModelSpec) -> dict[str, list[Module]]:
    """By our name for the matrix."""
    naming = FAMILIES[spec.family].naming
    modules = {}
    for matrix, (height, _) in spec.matrix_shapes().items():
        if part_of(matrix) in ADAPTED_PARTS:
            row_numbers = InMemory(np.arange(height, dtype=np.float32))
            parts = assembly.split(row_numbers, f"{matrix}.weight", spec, naming)
            names = assembly.source_names(f"{matrix}.weight", spec, naming)
            modules[matrix] = [
                Module(name.removesuffix(".weight"), torch.from_numpy(part.floats()).long())
                for name, part in zip(names, parts, strict=True)
            ]
    return modules


class Lora:
    def __init__(self, spec: ModelSpec, rank: int, seed: int, device: torch.device) -> None:
        self.rank = rank
        self.modules = adapted_modules(spec)
        self.weights: dict[str, Tensor] = {}
        self._row_orders: dict[str, Tensor] = {}
        random = torch.Generator().manual_seed(seed)
        shapes = spec.matrix_shapes()
        for matrix, modules in self.modules.items():
            self._row_orders[matrix] = torch.cat([m.rows for m in modules]).argsort().to(device)
            width = shapes[matrix][1]
            for number, module in enumerate(modules):
                # As peft begins. With B at zero, the model is the base model.
                a = torch.empty(rank, width).uniform_(-1, 1, generator=random) / width**0.5
                b = torch.zeros(len(module.rows), rank)
                self.weights[f"{matrix}.{number}.A"] = a.to(device).requires_grad_()
                self.weights[f"{matrix}.{number}.B"] = b.to(device).requires_grad_()

    def factors(self, matrix: str, side: str) -> list[Tensor]:
        """The A or the B of each module of a matrix."""
        return [self.weights[f"{matrix}.{n}.{side}"] for n in range(len(self.modules[matrix]))]

    def joined(self, matrix: str) -> tuple[Tensor, Tensor]:
        """One A and one B that do the work of all the matrix's modules."""
        a = torch.cat(self.factors(matrix, "A"))
        b = torch.block_diag(*self.factors(matrix, "B"))
        return a, b.index_select(0, self._row_orders[matrix])


class LoraOperations(TorchOperations):
    def __init__(
        self, spec: ModelSpec, frozen: Mapping[str, Tensor], lora: Lora, work: Pass
    ) -> None:
        super().__init__(spec, frozen, work)
        self._lora = lora

    def linear(self, x: Tensor, name: str) -> Tensor:
        product: Tensor = FrozenProduct.apply(x, self.parameter(name))
        if name in self._lora.modules:
            a, b = self._lora.joined(name)
            product.addmm_(x @ a.T, b.T, alpha=SCALE)
        bias = self.weights.get(f"{name}.bias")
        return product if bias is None else product.add_(bias)

    def delta_rule(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        decay: Tensor,
        strength: Tensor,
        layer: int,
    ) -> Tensor:
        """Computed again on the way back, or every layer would keep all of its working."""
        rule = partial(super().delta_rule, layer=layer)
        inputs = queries, keys, values, decay, strength
        result: Tensor = checkpoint(rule, *inputs, use_reentrant=False)
        return result
