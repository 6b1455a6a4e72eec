"""The tokens that a server has named so far, and their ranks."""

import math
import re

from xxhash import xxh32_intdigest

from glasschat.engine.generation.remote.chunks import Entry
from glasschat.engine.steps import Candidate, Step

# No server says which tokens end a reply, so they are known by how the families spell them.
END_TOKEN = re.compile(
    r"<\|(im_end|endoftext|end_of_text|eot_id|eom_id|eot|eom|end|return|END_OF_TURN_TOKEN)\|>"
    r"|</s>|<eos>|<end_of_turn>|<turn\|>|<｜end▁of▁sentence｜>".encode()
)


def is_whole_text(piece: bytes) -> bool:
    """Part of a character comes as its bytes from some servers, and as U+FFFD from others."""
    return "\ufffd" not in piece.decode(errors="replace")


class Vocabulary:
    def __init__(self) -> None:
        self.pieces: dict[int, bytes] = {}
        self.own_ids: set[int] = set()  # those that the server itself gave

    def id_of(self, piece: bytes, known: int | None = None) -> int:
        """Where the server gives no id, a hash of the bytes stands in."""
        token = xxh32_intdigest(piece) if known is None else known
        self.pieces[token] = piece
        if known is not None:
            self.own_ids.add(known)
        return token

    def unscored(self, piece: bytes) -> Step:
        return Step(Candidate.without_odds(self.id_of(piece), piece), ())

    def step(self, entry: Entry, asked: int, shown: int) -> Step:
        """`asked` favourites were requested, and `shown` are kept."""
        chosen = entry._replace(top=())
        listed = sorted(entry.top, key=lambda favourite: -favourite.logprob)
        if _is_listed_only_as_chosen(entry, listed, asked):
            listed.pop()
        rank = listed.index(chosen) + 1 if chosen in listed else 0
        top = tuple(self._candidate(item, number) for number, item in enumerate(listed[:shown], 1))
        rest = max(0.0, 1 - sum(math.exp(candidate.logprob) for candidate in top))
        return Step(self._candidate(chosen, rank), top, rest=rest if listed else 0.0)

    def _candidate(self, entry: Entry, rank: int) -> Candidate:
        return Candidate(self.id_of(entry.piece, entry.id), entry.piece, entry.logprob, rank)


def _is_listed_only_as_chosen(entry: Entry, listed: list[Entry], asked: int) -> bool:
    """vLLM lists the chosen token first whatever its rank, so likelier ones may be missing."""
    if len(listed) < max(asked, 2) or not entry.top[0] == listed[-1] == entry._replace(top=()):
        return False
    unlisted = 1 - sum(math.exp(favourite.logprob) for favourite in listed)
    return unlisted > math.exp(entry.logprob)
