"""Which recurrent states are worth keeping. Each is named by how many tokens it has read."""

from collections.abc import Sequence

BUDGET = 1 << 30  # bytes for the sparse snapshots, and a quarter as much for turns
SPARSE_SPACING = 512
DENSE_SPACINGS = (1, 8, 64)  # the last two multiples of each are kept
MOST_GUESSES = 8


class SnapshotPolicy:
    def __init__(self, state_bytes: int) -> None:
        affordable = BUDGET // max(state_bytes, 1)
        self._sparse = min(max(affordable, 8), 64)
        self._turns = min(max(affordable // 4, 5), 64)

    def most_kept(self, context: int) -> int:
        """While writing replies. Looking at an earlier token keeps a few more around it."""
        sparse = min(self._sparse, context // SPARSE_SPACING)
        return sparse + self._turns + 2 * len(DENSE_SPACINGS) + MOST_GUESSES

    def wanted(self, length: int, focus: int, turn_starts: Sequence[int]) -> set[int]:
        """For `length` tokens, where the logits after the first `focus` are what was asked for."""
        spacing = SPARSE_SPACING
        while length // spacing > self._sparse:
            spacing *= 2
        wanted = {*range(spacing, length + 1, spacing), *turn_starts[-self._turns :]}
        wanted |= _dense_before(focus)
        if length - focus <= MOST_GUESSES:
            return wanted | set(range(focus, length + 1))  # any guess may be the last right one
        return wanted | _dense_before(length)


def _dense_before(length: int) -> set[int]:
    latest = {spacing: length - length % spacing for spacing in DENSE_SPACINGS}
    return {*latest.values(), *(at - spacing for spacing, at in latest.items())}
