"""What the trainer needs of a kind of training."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.training.reports import Showcase

SENTENCE_TOKENS = 16  # how many tokens of the showcase have their odds shown


class Schedule(NamedTuple):
    steps: int
    learning_rate: float  # at its peak
    warm_up_steps: int
    weight_decay: float
    checkup_steps: int  # from one checkup and save to the next
    odds_steps: int


class Task(Protocol):
    schedule: Schedule
    signature: str  # of the data and the settings: only the same one resumes a run
    weights: dict[str, Tensor]  # those that learn; a layer's have names that begin with its number
    tokenizer: Tokenizer
    showcase: Showcase

    def backward(self, step: int) -> float:
        """Gives the weights the gradient of that step's batch, and returns its loss.

        The batch follows from the step alone, so that a resumed run is the same run.
        """

    def held_out_loss(self) -> float | None: ...

    def sample(self) -> str: ...

    def sentence(self) -> tuple[Sequence[int], Tensor]:
        """Some tokens of the showcase, and for each the logits by which it was foreseen."""

    def files(self) -> dict[str, bytes]:
        """The result as it now stands, by file name."""
