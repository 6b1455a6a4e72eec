"""How much memory the layers take to remember a sequence."""

from glasschat.engine.state.snapshots import SnapshotPolicy


def sequence_bytes(tokens: int, bytes_per_token: int, state_bytes: int) -> int:
    """At most: every token's keys and values, and all the snapshots that may be kept."""
    return tokens * bytes_per_token + SnapshotPolicy(state_bytes).most_kept(tokens) * state_bytes
