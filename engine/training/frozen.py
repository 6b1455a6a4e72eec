"""A base model's weights, which do not learn.

A matrix stays in its file's own type, often 16 bits, and is widened a band at a time as it is
used. So the arithmetic is float32's, in half the memory.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function

from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.spec import EXPERT_MATRICES, part_of

NARROW_TYPES = {"BF16": torch.bfloat16, "F16": torch.float16}
# For a few tokens, a band should stay in the cache. For many, one large product is quickest.
FEW_TOKENS = 16
SMALL_BAND_VALUES = 1 << 19
LARGE_BAND_VALUES = 1 << 22


def storage_type(checkpoint: Checkpoint, matrix: str) -> torch.dtype:
    if part_of(matrix) in EXPERT_MATRICES:  # the backend's own operation multiplies by these
        return torch.float32
    return NARROW_TYPES.get(checkpoint.tensors[f"{matrix}.weight"].dtype, torch.float32)


def _bands(matrix: Tensor, tokens: int) -> list[slice]:
    if not tokens:
        return []
    values = SMALL_BAND_VALUES if tokens <= FEW_TOKENS else LARGE_BAND_VALUES
    height = max(1, values // matrix.shape[1])
    return [slice(first, first + height) for first in range(0, len(matrix), height)]


class FrozenProduct(Function):
    """x · matrixᵀ. Left to itself, autograd would keep every widened matrix for the way back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor) -> Tensor:
        ctx.save_for_backward(matrix)
        product = x.new_empty(len(x), len(matrix))
        for rows in _bands(matrix, len(x)):
            torch.mm(x, matrix[rows].float().T, out=product[:, rows])
        return product

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (matrix,) = ctx.saved_tensors
        x_gradient = gradient.new_empty(len(gradient), matrix.shape[1])
        for rows in _bands(matrix, len(gradient)):
            kept = 1 if rows.start else 0  # the first band overwrites
            x_gradient.addmm_(gradient[:, rows], matrix[rows].float(), beta=kept)
        return x_gradient, None
