"""Every view of one text, for Python and the commands. See docs/python.md."""

import operator
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.inspection import attention, embeddings, experiments, experts, results
from glasschat.engine.inspection.comparison import compare_ids
from glasschat.engine.inspection.demonstrations import demonstrate
from glasschat.engine.inspection.encoders import AnyModel
from glasschat.engine.inspection.lens import lens
from glasschat.engine.inspection.maps import Comparison, Lens, Method, Over, Pushes, Sweep, Why
from glasschat.engine.inspection.results import Subject
from glasschat.engine.inspection.sweeps import Sweeper
from glasschat.engine.inspection.trace import Trace
from glasschat.engine.inspection.trials import read_taps
from glasschat.engine.inspection.walk_results import Demonstration, Topic
from glasschat.engine.parts import named_head
from glasschat.engine.text.prompts import AnyPrompt
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.tensors import Floats, Ids

type Target = str | int | None  # a token's text or `#id`, or its id
type Head = str | int | None  # `9.6`, a layer alone, or None for all


class Inspector:
    """Looks at how `model` comes to the token after `prompt`, with any edits that it has."""

    def __init__(self, model: Model, prompt: AnyPrompt, report: Reporter = ignore_progress) -> None:
        self.model = model
        self.ids = model.prompt_ids(prompt)
        self._report = report

    @property
    def tokens(self) -> list[str]:
        return [self.model.tokenizer.text(token) for token in self.ids]

    @cached_property
    def _trace(self) -> Trace:
        return Trace(self.model, self.ids, self._report)

    def _id(self, token: Target) -> int | None:
        if token is None:
            return None
        name = token if isinstance(token, str) else f"#{operator.index(token)}"
        return self.model.tokenizer.single_id(name)

    def _subject(self, target: Target, against: Target) -> Subject:
        return Subject(tuple(self.ids), self._id(target), self._id(against))

    def why(self, target: Target = None, against: Target = None) -> Why:
        """By default, the favourite against the runner-up."""
        return self._trace.why(self._id(target), self._id(against))

    def pushes(self, target: Target = None, against: Target = None) -> Pushes:
        """By default, the favourite against the mean logit."""
        return self._trace.pushes(self._id(target), self._id(against))

    def lens(
        self, target: Target = None, against: Target = None, *, last: int = 1, top: int = 10
    ) -> Lens:
        if last < 1 or top < 0:
            raise UsageError("last must be at least 1, and top at least 0.")
        return lens(self.model, self._subject(target, against), last, top, self._report)

    def attention(self, head: Head = None, span: tuple[int, int] | None = None) -> Floats:
        """[query, key]. For a layer or for all, the mean of their heads."""
        layer, number = named_head(head)
        return attention.attention_matrix(self.model, self.ids, layer, number, span, self._report)

    def links(self, query: int = -1) -> Floats:
        """[layer, head, key]: where every head looks from the token at that position."""
        length = len(self.ids)
        if not -length <= query < length:
            raise UsageError(f"There is no position {query}. Choose one from 0 to {length - 1}.")
        return Trace(self.model, self.ids[: query % length + 1], self._report).links()

    def sweep(
        self,
        method: Method,
        over: Over,
        target: Target = None,
        against: Target = None,
        *,
        corrupt: AnyPrompt | None = None,
        last: int | None = None,
    ) -> Iterator[Sweep]:
        """The map each time that more of it is known. To cancel it, stop iterating."""
        if (method == "patch") != (corrupt is not None):
            raise UsageError("A patch needs a corrupt text, and no other sweep takes one.")
        other = None if corrupt is None else self.model.prompt_ids(corrupt)
        subject = self._subject(target, against)
        sweeper = Sweeper(self.model, subject, method, over, last, other, self._report)
        return sweeper.run(self._report)

    def patch(
        self,
        corrupt: AnyPrompt,
        target: Target = None,
        against: Target = None,
        *,
        over: Literal["heads", "blocks", "residual"] = "heads",
        last: int | None = None,
    ) -> Sweep:
        maps = self.sweep("patch", over, target, against, corrupt=corrupt, last=last)
        return deque(maps, maxlen=1)[0]

    def ablate(
        self,
        target: Target = None,
        against: Target = None,
        *,
        over: Over = "heads",
        mean: bool = False,
        last: int | None = None,
    ) -> Sweep:
        method: Method = "mean" if mean else "hide" if over == "tokens" else "zero"
        return deque(self.sweep(method, over, target, against, last=last), maxlen=1)[0]

    def logits(self, hidden: Iterable[int] = ()) -> Floats:
        """[vocabulary], with those positions hidden from attention."""
        logits = experiments.logits_without(self.model, self.ids, (), list(hidden), self._report)
        return logits[: self.model.tokenizer.size].copy()

    def values(self, *taps: str) -> dict[str, Floats]:
        """[position, width] for each tap, such as `embedding`, `9.mixed` or `9.residual`."""
        if any(tap.endswith(".scores") for tap in taps):
            raise UsageError("Scores have no one width. Use attention() or links() for them.")
        rows = read_taps(self.model.cache, self.ids, 0, set(taps), self._report)
        return {tap: rows[tap] for tap in taps}

    def experts(self) -> tuple[Ids, Floats]:
        """The experts used and their shares, each [position, layer with experts, choice]."""
        used = experts.experts_used(self.model, self.ids, 0, self._report)
        both = np.array([list(token.values()) for token in used], np.float32)
        return both[..., 0].astype(np.intp), both[..., 1]

    def walk(self, head: Head = None) -> results.Walk:
        layer, number = named_head(head)
        if layer is None:
            layer = results.first_walked_layer(self.model.checkpoint.spec)
        return self._trace.walk(layer, number or 0)

    def demonstrate(self, topic: Topic) -> Demonstration:
        """One of the walk's experiments. See docs/tour.md."""
        return demonstrate(self.model, self.ids, topic, self._report)


def compare(
    first: Model, second: Model, text: AnyPrompt, report: Reporter = ignore_progress
) -> Comparison:
    """Both read the tokens that the first makes of the text."""
    return compare_ids(first, second, first.text_ids(text), report)


def head_profiles(model: Model) -> Floats:
    """[layer, head, 4]: the shares for the previous, first, duplicate and induction token."""
    spec = model.checkpoint.spec
    shape = len(spec.layers), spec.heads, len(results.HeadProfile._fields)
    shares = np.full(shape, np.nan, np.float32)
    for layer, heads in enumerate(attention.profile_heads(model)):
        if heads:
            shares[layer, : len(heads)] = heads
    return shares


def neighbours(model: AnyModel, expression: str, count: int = 10) -> results.Neighbours:
    return embeddings.neighbours(model.checkpoint, model.tokenizer, expression, count)


def word_map(model: AnyModel, words: Sequence[str]) -> Floats:
    """[different word, 2]"""
    found = embeddings.word_map(model.checkpoint, model.tokenizer, list(words))
    return np.array(found.points, np.float32)


def word_drift(model: AnyModel, word: str, first: str, second: str) -> Floats:
    """[1 + layers]: the cosine between its vectors in the two sentences."""
    return np.array(embeddings.word_drift(model, word, first, second).similarities, np.float32)
