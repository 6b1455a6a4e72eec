"""What recurrent layers remember: a summary of fixed size, from which no token can be removed."""

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from glasschat.weights.layers import Attention, DeltaNet
from glasschat.weights.spec import ModelSpec

SPARE_STATES = 8


class RecurrentLayout:
    """Where each layer's numbers lie in a state, which is one row of float32."""

    def __init__(self, spec: ModelSpec) -> None:
        self.size = 0
        self.histories: dict[int, slice] = {}  # a convolution's last inputs
        self.matrices: dict[int, slice] = {}  # of DeltaNet's heads
        for n, layer in enumerate(spec.layers):
            mixer = layer.mixer
            if not isinstance(mixer, Attention):
                self.histories[n] = self._reserve((mixer.kernel_size - 1) * mixer.channels)
            if isinstance(mixer, DeltaNet):
                self.matrices[n] = self._reserve(mixer.key_head_width * mixer.value_width)

    def _reserve(self, size: int) -> slice:
        self.size += size
        return slice(self.size - size, self.size)

    @property
    def nbytes(self) -> int:
        return 4 * self.size


@dataclass(eq=False)
class RecurrentState[Memory]:
    """All recurrent layers after some number of tokens. It never changes after its pass.

    A pass reads one state and writes the next elsewhere, so a snapshot takes no copying.
    """

    memory: Memory


class StatePool[Memory]:
    """Reuses the memory of states that nobody holds: fresh pages are slow to come by."""

    def __init__(self, layout: RecurrentLayout, zeros: Callable[[int], Memory]) -> None:
        self.layout = layout
        self._zeros = zeros
        self._spare: deque[Memory] = deque(maxlen=SPARE_STATES)
        self.initial = RecurrentState(zeros(layout.size))

    def take(self) -> RecurrentState[Memory]:
        memory = self._spare.pop() if self._spare else self._zeros(self.layout.size)
        state = RecurrentState(memory)
        weakref.finalize(state, self._spare.append, memory)
        return state
