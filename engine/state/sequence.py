"""All that the layers remember of one sequence of tokens."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self

from glasschat.engine.model.taps import Edits
from glasschat.engine.state.key_values import KeyValues
from glasschat.engine.state.recurrent import RecurrentState


@dataclass(eq=False)
class SequenceState:
    key_values: KeyValues
    # By how many tokens each has read, with one for none. Empty if no layer is recurrent.
    snapshots: dict[int, RecurrentState[Any]]
    edits: Edits  # fixed, since all the rest was computed under them
    ids: list[int] = field(default_factory=list)
    long_context: bool = False

    def reachable(self, length: int) -> int:
        """The greatest length up to `length` from which the decoder can go on."""
        length = min(length, len(self.ids))
        return max((n for n in self.snapshots if n <= length), default=length)

    def rewind(self, length: int) -> int:
        """Forget all but `length` tokens, or more if need be. Returns how many are left."""
        length = self.reachable(length)
        del self.ids[length:]
        self.keep_snapshots(range(length + 1))
        return length

    def keep_snapshots(self, lengths: Collection[int]) -> None:
        self.snapshots = {n: s for n, s in self.snapshots.items() if n in lengths or n == 0}

    def fork(self) -> Self:
        return replace(
            self,
            key_values=self.key_values.fork(),
            snapshots=dict(self.snapshots),
            ids=list(self.ids),
        )
