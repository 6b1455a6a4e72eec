"""What inspection finds. Plain data, like `steps`."""

from typing import NamedTuple

from glasschat.engine.steps import Candidate


class Subject(NamedTuple):
    """A token, as the last of the ids that the model read, and the token that came next."""

    ids: tuple[int, ...]
    target: int | None = None  # None: the model's favourite


class LensLayer(NamedTuple):
    layer: int
    top: tuple[Candidate, ...]
    target: Candidate


class Contribution(NamedTuple):
    part: str  # embedding, head, feed-forward, biases or rounding
    layer: int | None
    head: int | None
    amount: float


class HeadProfile(NamedTuple):
    """The mean share of a head's attention that goes to each kind of place."""

    previous: float
    first: float
    duplicate: float
    induction: float

    @property
    def behaviour(self) -> str | None:
        # Nearly every head idles on the first token, so that name is the hardest to earn.
        share, name = max((getattr(self, n), n) for n in ("previous", "duplicate", "induction"))
        return name if share >= 0.3 else "first" if self.first >= 0.6 else None


class Mover(NamedTuple):
    piece: bytes
    before: float
    after: float


class Shift(NamedTuple):
    """How a next-token distribution changed."""

    divergence: float  # KL(before ‖ after), in nats
    leaders: tuple[Mover, ...]
    movers: tuple[Mover, ...]


class Word(NamedTuple):
    text: str
    pieces: tuple[bytes, ...]  # more than one: its vector is their mean


class Neighbour(NamedTuple):
    id: int
    piece: bytes
    similarity: float


class Neighbours(NamedTuple):
    words: tuple[Word, ...]
    nearest: tuple[Neighbour, ...]


class WordMap(NamedTuple):
    words: tuple[Word, ...]
    points: tuple[tuple[float, float], ...]
    explained: float  # the share of the words' variance that two dimensions show


class WordDrift(NamedTuple):
    word: Word
    similarities: tuple[float, ...]  # at the embedding, then after each layer


class Glimpse(NamedTuple):
    """The first few numbers of a vector."""

    length: int
    values: tuple[float, ...]
    rms: float


class Walk(NamedTuple):
    """One token's numbers at each stop, through one layer and head."""

    vectors: dict[str, Glimpse]
    scores: tuple[float, ...]  # -inf where masked
    weights: tuple[float, ...]
    logits: tuple[float, ...]  # of `top`
    top: tuple[Candidate, ...]
