"""Quantised safetensors: small floats in one tensor, and their scales in another."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from gguf import GGMLQuantizationType, dequantize

from glasschat.weights.architecture.config import Config
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.expert_tensors import Flattened
from glasschat.weights.files import REPAIR
from glasschat.weights.tensors import STORAGE, BlockRun, Floats, Tensor

MXFP4_GROUP = 32


def with_scales_applied(stored: Mapping[str, Tensor], config: Config) -> dict[str, Tensor]:
    """Each such pair as one tensor, under the name that it would have if it were not quantised."""
    quantisation = config.section("quantization_config")
    method = quantisation.get("quant_method")
    tensors = dict(stored)
    for name, tensor in stored.items():
        stem = name.removesuffix("_blocks")
        if method == "mxfp4" and stem != name:
            scales = tensors.pop(f"{stem}_scales", None)
            if not scales or stem in stored or not Mxfp4.fits(tensor, scales):
                raise _bad_scales(config, name)
            del tensors[name]
            tensors[stem] = Mxfp4(tensor, scales)
        elif method == "fp8" and tensor.dtype == "F8_E4M3" and len(tensor.shape) == 2:
            scales = tensors.pop(f"{name}_scale_inv", None)
            block = _block_shape(quantisation, tensor)
            if not scales or not Fp8.fits(tensor, scales, block):
                raise _bad_scales(config, name)
            tensors[name] = Fp8(tensor, scales, block)
            # It is for rounding the inputs to 8 bits too, and we leave them as they are.
            tensors.pop(f"{name.removesuffix('.weight')}.activation_scale", None)
    return tensors


def _block_shape(quantisation: Config, tensor: Tensor) -> tuple[int, ...]:
    key = "weight_block_size"
    sizes = quantisation.with_defaults({key: [128, 128]}).items(key, 2, list(tensor.shape))
    return tuple(quantisation.with_values({key: size}).size(key) for size in sizes)


def _bad_scales(config: Config, name: str) -> CheckpointError:
    return CheckpointError(
        f"The tensor {name!r:.100} lacks the scales that {config.file} calls for. {REPAIR}"
    )


class Mxfp4(Tensor):
    """gpt-oss's experts, from codes [expert, row, group, byte] and scales [expert, row, group]."""

    def __init__(self, codes: Tensor, scales: Tensor) -> None:
        self._codes = Flattened(codes)
        self._scales = Flattened(scales)
        rows, groups = self._scales.shape
        self.shape = (rows, groups * MXFP4_GROUP)

    @staticmethod
    def fits(codes: Tensor, scales: Tensor) -> bool:
        shaped = len(scales.shape) == 3 and codes.shape == (*scales.shape, MXFP4_GROUP // 2)
        return shaped and codes.dtype == scales.dtype == "U8"

    def block_runs(self) -> list[BlockRun]:
        return [BlockRun("MXFP4", 0, self.shape[0])]

    def blocks(self, start: int, stop: int) -> NDArray[np.uint8]:
        """As GGUF has them: a byte holds codes 16 apart, where here it holds neighbours."""
        codes = self._codes.rows(start, stop)
        low, high = np.split(codes, 2, axis=-1)
        blocks = np.empty((*codes.shape[:2], 1 + codes.shape[2]), np.uint8)
        blocks[..., 0] = self._scales.rows(start, stop)
        blocks[..., 1::2] = (low & 0x0F) | (high << 4)
        blocks[..., 2::2] = (low >> 4) | (high & 0xF0)
        return blocks.reshape(len(blocks), -1)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return np.asarray(dequantize(self.blocks(start, stop), GGMLQuantizationType.MXFP4))


class Fp8(Tensor):
    """A matrix of 8-bit floats, with a scale for each block of rows and columns."""

    def __init__(self, codes: Tensor, scales: Tensor, block: tuple[int, ...]) -> None:
        self._codes = codes
        self._scales = scales
        self._block = block
        self.shape = codes.shape

    @staticmethod
    def fits(codes: Tensor, scales: Tensor, block: tuple[int, ...]) -> bool:
        grid = tuple(math.ceil(size / step) for size, step in zip(codes.shape, block, strict=True))
        single = math.prod(scales.shape) == math.prod(grid) == 1
        return scales.dtype in STORAGE and (single or scales.shape == grid)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        height, width = self._block
        scales = self._scales.floats(0, math.ceil(self.shape[0] / height))
        by_row = scales.reshape(len(scales), -1)[np.arange(start, stop) // height]
        by_value = by_row[:, np.arange(self.shape[1]) // width]
        return np.asarray(_e4m3_values()[self._codes.rows(start, stop)] * by_value)


@cache
def _e4m3_values() -> Floats:
    """What each byte means: a sign, four bits of exponent and three of fraction."""
    exponent, fraction = np.divmod(np.arange(128), 8)
    sizes = np.where(exponent > 0, 1 + fraction / 8, fraction / 4) * 2.0 ** (exponent - 7)
    sizes[-1] = np.nan
    return np.concatenate([sizes, -sizes]).astype(np.float32)
