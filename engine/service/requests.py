"""What can be asked of the engine. A `Request[T]` is answered by events of type `T`."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from glasschat.engine.encoders.results import AttentionKind, AttentionMap, Verdict
from glasschat.engine.inspection import maps, results, walk_results
from glasschat.engine.inspection.results import Subject
from glasschat.engine.options import Available, ModelInfo, ModelOptions
from glasschat.engine.parts import Part
from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Candidate, Prompt, Reason, Step, Token


class Request[T]:
    """Each carries all that it needs, so a restarted engine has nothing to catch up on.

    The edits that it is to be answered under travel beside it.
    """

    yields_to_others: ClassVar[bool] = False  # it ends early if another request is waiting
    sends_none: ClassVar[bool] = True  # if not, a `None` is only a chance to cancel it


class Finished(NamedTuple):
    """The last event of every request."""

    error: str | None = None
    setting: str | None = None  # the one that the error is about


class Place(NamedTuple):
    """A point in a reply."""

    prompt: Prompt
    sampling: Sampling
    prefix: tuple[Token, ...] = ()
    dropped: int = 0


class Written(NamedTuple):
    steps: list[Step]
    tokens_per_second: float | None = None
    reason: Reason | None = None


class Upcoming(NamedTuple):
    step: Step


@dataclass(frozen=True)
class Load(Request[ModelInfo]):
    options: ModelOptions


@dataclass(frozen=True)
class Describe(Request[ModelInfo]):
    """The loaded model, with the edits that this is sent with."""


@dataclass(frozen=True)
class ListModels(Request[list[Available]]):
    """Those of a server, if one is given."""

    server: str | None = None
    current: ModelOptions | None = None  # to be marked
    free: int | None = None  # bytes of memory to judge them by, if not what is free now


@dataclass(frozen=True)
class FreeMemory(Request[int]):
    """The bytes that a model could take."""


@dataclass(frozen=True)
class ConvertedCopies(Request[int]):
    """The bytes that they take."""

    remove: bool = False


@dataclass(frozen=True)
class Write(Request[Written | Upcoming]):
    """Write `forced`, then `count` tokens or all. A reply that is not over ends in a peek."""

    sends_none = False

    place: Place
    forced: tuple[int | str, ...] = ()
    count: int | None = None
    until_below: float = 0.0  # stop before a token whose favourite is less likely than this


@dataclass(frozen=True)
class Sample(Request[dict[int, Written]]):
    """Many replies from one place. Each event has what is new, by the sample's number."""

    place: Place
    count: int


@dataclass(frozen=True)
class ReadAhead(Request[None]):
    """Fill the cache up to a place."""

    yields_to_others = True
    sends_none = False

    place: Place


@dataclass(frozen=True)
class CheckSettings(Request[None]):
    sampling: Sampling


@dataclass(frozen=True)
class SearchVocabulary(Request[list[Candidate]]):
    place: Place
    query: str
    offset: int
    count: int


@dataclass(frozen=True)
class LookAhead(Request[tuple[int, str]]):
    place: Place
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class ReadContext(Request[list[Token]]):
    """Exactly what the model reads at a place."""

    place: Place


@dataclass(frozen=True)
class Score(Request[list[Step]]):
    """A step for each token that the model reads at a place, or only for its last message's."""

    place: Place
    last_message: bool = False


@dataclass(frozen=True)
class CountTokens(Request[int]):
    text: str


@dataclass(frozen=True)
class Compare(Request[results.Shift]):
    before: Place
    after: Place


@dataclass(frozen=True)
class AttentionRow(Request[list[float]]):
    subject: Subject
    layer: int | None
    head: int | None


@dataclass(frozen=True)
class AttentionMatrix(Request[list[list[float]]]):
    """For the last `size` tokens; each row ends with the attention paid before them."""

    subject: Subject
    layer: int | None
    head: int | None
    size: int


@dataclass(frozen=True)
class MapAttention(Request[AttentionMap]):
    """In a model with an encoder."""

    ids: tuple[int, ...]
    kind: AttentionKind
    layer: int | None
    head: int | None


@dataclass(frozen=True)
class ReadText(Request[list[Token]]):
    """The tokens that an encoder reads of a text."""

    text: str


@dataclass(frozen=True)
class Judge(Request[Verdict]):
    """What an encoder says of a text."""

    text: str
    top: int


@dataclass(frozen=True)
class ProfileHeads(Request[list[list[results.HeadProfile]]]):
    pass


@dataclass(frozen=True)
class ExpertsUsed(Request[list[results.TokenExperts]]):
    """By the last `size` tokens."""

    subject: Subject
    size: int


@dataclass(frozen=True)
class Lens(Request[maps.Lens]):
    subject: Subject
    last: int = 1
    following: tuple[int, ...] = ()


@dataclass(frozen=True)
class Pushes(Request[maps.Pushes]):
    subject: Subject


@dataclass(frozen=True)
class Why(Request[maps.Why]):
    subject: Subject


@dataclass(frozen=True)
class Links(Request[list[list[float]]]):
    """Each layer's heads' attention to `source`."""

    subject: Subject
    source: int


@dataclass(frozen=True)
class SearchTargets(Request[list[Candidate]]):
    subject: Subject
    query: str
    offset: int
    count: int


class Rewording(NamedTuple):
    """Text to stand in the place of some tokens."""

    start: int
    stop: int
    text: str


@dataclass(frozen=True)
class Sweep(Request[maps.Sweep]):
    """Answered again and again as it fills in. If it was left early, it goes on from there."""

    subject: Subject
    method: maps.Method
    over: maps.Over
    last: int
    corrupt: Rewording | None = None


@dataclass(frozen=True)
class CompareModels(Request[maps.Comparison]):
    ids: tuple[int, ...]
    options: ModelOptions  # that the loaded model has
    changes: tuple[tuple[str, str], ...]  # to them; with none, the other only lacks the edits


@dataclass(frozen=True)
class WalkThrough(Request[results.Walk]):
    subject: Subject
    layer: int
    head: int


@dataclass(frozen=True)
class Demonstrate(Request[walk_results.Demonstration]):
    """One of the walk's experiments, each on a cache of its own."""

    subject: Subject
    topic: walk_results.Topic


@dataclass(frozen=True)
class WhatIf(Request[results.Shift]):
    subject: Subject
    parts: tuple[Part, ...]
    hidden: tuple[int, ...]


@dataclass(frozen=True)
class FindNeighbours(Request[results.Neighbours]):
    expression: str


@dataclass(frozen=True)
class MapWords(Request[results.WordMap]):
    words: tuple[str, ...]


@dataclass(frozen=True)
class FollowWord(Request[results.WordDrift]):
    word: str
    first: str
    second: str
