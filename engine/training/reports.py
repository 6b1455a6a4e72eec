"""What training tells as it goes. Plain data, cheap to import."""

from typing import NamedTuple


class Checkup(NamedTuple):
    """A saved state holds a list of these."""

    step: int
    training_loss: float  # the mean since the checkup before
    held_out_loss: float | None  # None where the data is too little to hold any out
    sample: str


class TokenOdds(NamedTuple):
    """One token of a sentence, as the model foresaw it from those before."""

    piece: bytes
    probability: float
    favourite: bytes  # the token that it thought likeliest


class Showcase(NamedTuple):
    """The text on which learning is shown. Samples go on from its prompt."""

    prompt: str
    expected: str  # how the data goes on
    held_out: bool
    in_sample: bool = False  # whether a sample begins with the prompt


class Baseline(NamedTuple):
    """The model before its first step."""

    held_out_loss: float | None
    sample: str
    odds: tuple[TokenOdds, ...]


class Update(NamedTuple):
    """One step."""

    step: int
    loss: float
    gradient_norms: tuple[float, ...]  # of each layer, before clipping
    odds: tuple[TokenOdds, ...]  # the latest, which are not measured at every step
    checkup: Checkup | None
