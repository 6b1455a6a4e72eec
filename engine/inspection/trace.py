"""Everything that happened to one token in one pass, and what can be worked out from it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.backends.base import LOGITS
from glasschat.engine.inspection.arithmetic import HeadTaps, work_out
from glasschat.engine.inspection.attention import attention_weights, check_range, layers_to_map
from glasschat.engine.inspection.contributions import Attribution
from glasschat.engine.inspection.embeddings import cosine
from glasschat.engine.inspection.experts import choices
from glasschat.engine.inspection.maps import Pushes, Why
from glasschat.engine.inspection.positions import encoding
from glasschat.engine.inspection.results import Glimpse, Walk
from glasschat.engine.inspection.targets import pair_of
from glasschat.engine.sampling.report import describe
from glasschat.engine.sampling.sampler import whole_pool
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.tensors import Floats

OF_A_HEAD = ("queries", "rotated_queries", "mixed", "keys", "rotated_keys", "values")
WHOLE = ("normed", "mixed", "attention", "attended", "neurons", "mlp", "residual")
GLIMPSED = 96


def _glimpse(vector: Floats) -> Glimpse:
    return Glimpse(
        len(vector), tuple(vector[:GLIMPSED].tolist()), float(np.sqrt(np.mean(vector**2)))
    )


class Trace:
    def __init__(
        self, model: Model, ids: Sequence[int], report: Reporter = ignore_progress
    ) -> None:
        self._model = model
        self._report = report
        self._spec = model.checkpoint.spec
        self._layers = range(len(self._spec.layers))
        self._ids = ids = model.checked(list(ids))
        (result,) = model.cache.passes(ids, len(ids) - 1, report, model.runner.taps.names)
        self._values = {name: rows[0] for name, rows in result.items()}
        self.pool = whole_pool(self._values[LOGITS], model.tokenizer)

    @cached_property
    def _weights(self) -> dict[int, Floats]:
        return {
            n: attention_weights(self._model, n, self._values[f"{n}.scores"])
            for n in self._spec.attention_layers
        }

    def attention(self, layer: int | None, head: int | None) -> list[float]:
        """How much the token attends to each position. None stands for the mean."""
        chosen = np.stack([self._weights[n] for n in layers_to_map(self._spec, layer, head)])
        chosen = chosen if head is None else chosen[:, head : head + 1]
        return list(chosen.mean((0, 1)).tolist())

    def links(self) -> Floats:
        """[layer, head, position]"""
        shape = len(self._layers), self._spec.heads, len(self._ids)
        weights = np.full(shape, np.nan, np.float32)
        for n in layers_to_map(self._spec, None, None):
            weights[n, : len(self._weights[n])] = self._weights[n]
        return weights

    def _attribution(self, target: int | None, against: int | None, *, rival: bool) -> Attribution:
        pair = pair_of(self.pool, self._model.tokenizer, target, against, rival=rival)
        return Attribution(self._model, self._values, pair)

    def pushes(self, target: int | None, against: int | None) -> Pushes:
        return self._attribution(target, against, rival=False).pushes

    def why(self, target: int | None, against: int | None) -> Why:
        attribution = self._attribution(target, against, rival=True)
        cache = self._model.cache
        length = len(self._ids)
        cache.read(self._ids, self._report)  # it may have been used for another text meanwhile
        sources = np.zeros(length, np.float32)
        for n, weights in self._weights.items():
            values = self._model.backend.cached_values(cache.state.key_values, n, length)
            sources += attribution.by_source(n, weights, values)
        return Why(attribution.pushes, sources)

    def walk(self, layer: int, head: int) -> Walk:
        check_range(self._spec, layer, head)
        values = self._values
        vectors = self._stream_vectors(layer)
        scores: tuple[float, ...] = ()
        weights: tuple[float, ...] = ()
        arithmetic = None
        if layer in self._spec.attention_layers:
            weights = tuple(self.attention(layer, head))
            all_scores = values[f"{layer}.scores"]
            scores = tuple(all_scores[head].tolist())
            taps = HeadTaps(self._spec, layer, head)
            present = (kind for kind in OF_A_HEAD if taps.name(kind) in values)
            vectors |= {kind: taps.read(values, kind) for kind in present}
            arithmetic = work_out(self._model, self._ids, taps, all_scores, self._report)
        experts = layer in self._spec.expert_layers
        top = describe(self.pool, 0, 8, self._model.tokenizer).top
        return Walk(
            {name: _glimpse(vector) for name, vector in vectors.items()},
            scores,
            weights,
            tuple(float(self.pool.scores[candidate.id]) for candidate in top),
            top,
            choices(values[f"{layer}.experts"], values[f"{layer}.shares"]) if experts else (),
            encoding(self._model, layer, len(self._ids) - 1),
            arithmetic,
            self._likeness(),
            self._edited(layer, head),
        )

    def _stream_vectors(self, layer: int) -> dict[str, Floats]:
        tensors = self._model.checkpoint.tensors
        vectors = {
            "embedding": tensors["embedding.weight"].take(self._ids[-1:])[0],
            "input": self._values["embedding"],
            "entering": self._values[f"{layer - 1}.residual" if layer else "embedding"],
            "final": self._values[f"{self._layers[-1]}.residual"],
        }
        if self._spec.learned_positions:
            vectors["position"] = tensors["positions.weight"].take([len(self._ids) - 1])[0]
        present = (kind for kind in WHOLE if f"{layer}.{kind}" in self._values)
        return vectors | {kind: self._values[f"{layer}.{kind}"] for kind in present}

    def _likeness(self) -> tuple[float, ...]:
        streams = np.stack([self._values[f"{n}.residual"] for n in self._layers])
        return tuple(cosine(streams, streams[-1]).tolist())

    def _edited(self, layer: int, head: int) -> frozenset[str]:
        edits = self._model.cache.state.edits
        kinds = {kind for kind in WHOLE if f"{layer}.{kind}" in edits.taps}
        if "mixed" in kinds:  # the edit may be of another head
            taps = HeadTaps(self._spec, layer, head)
            name = taps.name("mixed")
            scales, _ = edits.at(name, len(self._values[name]), len(self._ids) - 1)
            if (taps.read({name: scales}, "mixed") == 1).all():
                kinds.remove("mixed")
        return frozenset(kinds)
