"""Quantised GGUF tensors. All decoding is the `gguf` package's."""

from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from numpy.typing import NDArray

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.tensors import DataFile, Floats, Tensor

GROUP = 32
# Types whose groups of 32 lie on evenly spaced levels: bits, and where a block's codes begin.
EVENLY_SPACED = {
    "Q4_0": (4, 2),
    "Q4_1": (4, 4),
    "Q5_0": (5, 2),
    "Q5_1": (5, 4),
    "Q4_K": (4, 16),
    "Q5_K": (5, 16),
}


class Quantised(Tensor):
    def __init__(self, file: DataFile, offset: int, kind: str, shape: list[int]) -> None:
        self._file, self._offset, self.shape = file, offset, tuple(shape)
        self._kind = GGMLQuantizationType[kind]
        block_values, self._block_bytes = GGML_QUANT_SIZES[self._kind]
        self._row_bytes = shape[-1] // block_values * self._block_bytes
        self.code_bits, self._codes_start = EVENLY_SPACED.get(kind, (0, 0))

    def _blocks(self, start: int, stop: int) -> NDArray[np.uint8]:
        blocks = np.empty((stop - start, self._row_bytes), np.uint8)
        return self._file.read(self._offset + start * self._row_bytes, blocks)

    def _decode(self, blocks: NDArray[np.uint8]) -> Floats:
        try:
            return np.asarray(dequantize(blocks, self._kind), np.float32)
        except NotImplementedError as error:
            raise CheckpointError(
                f"{self._file.path} holds {self._kind.name} tensors, which are not supported. "
                "Use another quantisation of the model."
            ) from error

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        if len(self.shape) == 1:
            return self._decode(self._blocks(0, 1))[0, start:stop]
        return self._decode(self._blocks(start, stop))

    def codes(self) -> Tensor:
        return _Codes(self)

    def coded_rows(self, start: int, stop: int) -> Floats:
        """Decoding blocks with all codes lowest, then highest, reveals each group's levels."""
        blocks = self._blocks(start, stop)
        values = self._decode(blocks).reshape(len(blocks), -1, GROUP)
        ends = []
        for fill in (0x00, 0xFF):
            blocks.reshape(-1, self._block_bytes)[:, self._codes_start :] = fill
            ends.append(self._decode(blocks)[:, ::GROUP])
        offsets, top = ends[0], (1 << self.code_bits) - 1
        scales = (ends[1] - offsets) / top
        codes = (values - offsets[..., None]) / np.where(scales == 0, 1, scales)[..., None]
        return np.hstack([np.rint(codes).clip(0, top).reshape(len(blocks), -1), scales, offsets])


class _Codes(Tensor):
    def __init__(self, source: Quantised) -> None:
        rows, columns = source.shape
        self._source, self.shape = source, (rows, columns + 2 * columns // GROUP)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self._source.coded_rows(start, stop)
