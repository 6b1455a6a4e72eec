"""What inspection finds, where it is an array. NaN stands where a model has no such part."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from glasschat.engine.parts import BLOCKS, Part
from glasschat.engine.steps import Candidate
lazy from glasschat.weights import tensors

# A dataclass evaluates its fields' types, which would load NumPy as the app starts. An alias waits.
type Floats = tensors.Floats
type Ids = tensors.Ids
type Method = Literal["patch", "zero", "mean", "hide"]
type Over = Literal["heads", "blocks", "residual", "tokens"]
PLACES = ("heads", "blocks", "residual")  # where a value can be replaced
MOST_SWEPT = 1024  # tokens
SWEEPING = "Sweeping"  # the task, in reports of progress


class Pair(NamedTuple):
    """The token to be explained and the one that it is set against, with the model's odds."""

    target: Candidate
    against: Candidate | None  # None: the mean of all tokens


@dataclass(frozen=True, eq=False)
class Pushes:
    """Direct shares of the target's lead, in logits, with the final norm's scale held fixed."""

    pair: Pair
    parts: dict[str, float]  # all of them, by name; they add up to the lead
    heads: Floats  # [layer, head]
    attention: Floats  # [layer]: its heads together, or its recurrent mixer
    mlp: Floats  # [layer]
    layers: Floats  # [layer]: all of its parts together
    capped: bool  # whether a soft cap, which comes after them, shrinks the lead

    @property
    def lead(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True, eq=False)
class Why:
    pushes: Pushes
    sources: Floats  # [position]: the heads' pushes, split by the token that each took them from


@dataclass(frozen=True, eq=False)
class Lens:
    """What the model would predict if it stopped early. Each array begins [layer, position]."""

    positions: range
    top_ids: Ids  # [..., rank]
    top_logprobs: Floats  # [..., rank]
    target_ids: Ids  # [position] alone
    logprobs: Floats  # of the target
    ranks: Ids
    against: int | None
    leads: Floats  # the target's logit less that of `against`, or less the mean
    pieces: dict[int, bytes]  # of every id above


@dataclass(frozen=True, eq=False)
class Sweep:
    """One run for each cell. A cell that has not been run yet is NaN."""

    method: Method
    over: Over
    pair: Pair
    positions: range  # those at which anything is changed
    # [layer, head], [layer, attention or mlp], [layer, position] or [position]. For a patch, the
    # share of the lead that is recovered; otherwise the change in it, in logits.
    values: Floats
    lead: float  # with nothing changed
    corrupt_lead: float | None
    done: int
    total: int

    def part(self, layer: int, column: int) -> Part:
        return Part(layer, BLOCKS[column] if self.over == "blocks" else column)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two models on one text. Entry i is about token i + 1, since the first has no odds."""

    names: tuple[str, str]
    ids: Ids
    logprobs: Floats  # [model, token]
    favourites: Ids  # [model, token]
    divergence: Floats  # KL(first ‖ second) of the whole distribution, in nats
    pieces: dict[int, bytes]

    def largest_first(self) -> list[int]:
        return list((-self.divergence).argsort(kind="stable").tolist())
