"""Keys and values for torch, whose attention wants each layer's in one piece."""

from typing import Self

from torch import Tensor
from torch.nn import functional

from glasschat.engine.state.key_values import KeyValues

GROWTH = 256  # positions


class TorchKeyValues(KeyValues):
    def __init__(self) -> None:
        self._layers: dict[int, Tensor] = {}  # [keys or values, head, position, head width]
        self._shared = False

    def prepare(self, start: int, stop: int) -> None:
        if self._shared:
            self._layers = {n: both[:, :, :start].clone() for n, both in self._layers.items()}
            self._shared = False

    def fork(self) -> Self:
        other = type(self)()
        other._layers = dict(self._layers)
        self._shared = other._shared = True
        return other

    def write(self, layer: int, start: int, new: Tensor) -> None:
        stop = start + new.shape[2]
        both = self._layers.get(layer, new[:, :, :0])
        if (short := stop - both.shape[2]) > 0:
            both = functional.pad(both, (0, 0, 0, short + GROWTH))
        both[:, :, start:stop] = new
        self._layers[layer] = both

    def read(self, layer: int, stop: int) -> Tensor:
        return self._layers[layer][:, :, :stop]
