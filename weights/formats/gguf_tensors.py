"""Tensors in GGUF's quantised blocks. All decoding and rounding is the `gguf` package's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize, quantize

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.tensors import BlockRun, DataFile, Floats, Tensor


class Quantised(Tensor):
    def __init__(self, file: DataFile, offset: int, kind: str, shape: list[int]) -> None:
        self._file = file
        self._offset = offset
        self.shape = tuple(shape)
        self._kind = GGMLQuantizationType[kind]
        block_values, block_bytes = GGML_QUANT_SIZES[self._kind]
        self._row_bytes = shape[-1] // block_values * block_bytes

    def block_runs(self) -> list[BlockRun]:
        return [BlockRun(self._kind.name, 0, self.shape[0])]

    def blocks(self, start: int, stop: int) -> NDArray[np.uint8]:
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
            return self._decode(self.blocks(0, 1))[0, start:stop]
        return self._decode(self.blocks(start, stop))


class Rounded(Tensor):
    """A matrix that is rounded to blocks as it is read."""

    def __init__(self, inner: Tensor, kind: str) -> None:
        self._inner = inner
        self._kind = GGMLQuantizationType[kind]
        self.shape = inner.shape

    def block_runs(self) -> list[BlockRun]:
        return [BlockRun(self._kind.name, 0, self.shape[0])]

    def blocks(self, start: int, stop: int) -> NDArray[np.uint8]:
        return np.asarray(quantize(self._inner.floats(start, stop), self._kind))

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return np.asarray(dequantize(self.blocks(start, stop), self._kind))
