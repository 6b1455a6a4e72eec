"""Answers the inspector's requests, inside the engine's process."""

import time
from collections.abc import Iterator
from typing import Any

from glasschat.engine.api import Model
from glasschat.engine.inspection import attention, embeddings, experiments, experts
from glasschat.engine.inspection.comparison import compare_ids
from glasschat.engine.inspection.demonstrations import demonstrate
from glasschat.engine.inspection.encoders import AnyModel, attention_of
from glasschat.engine.inspection.lens import lens
from glasschat.engine.inspection.maps import Sweep
from glasschat.engine.inspection.results import Subject
from glasschat.engine.inspection.sweeps import Sweeper
from glasschat.engine.inspection.trace import Trace
from glasschat.engine.loader import load_model
from glasschat.engine.sampling.report import search_vocabulary
from glasschat.engine.service import requests as ask
from glasschat.weights.common.progress import Reporter

ForAnyKind = ask.MapAttention | ask.FindNeighbours | ask.MapWords | ask.FollowWord
REDRAW_SECONDS = 0.3  # a map takes a core from the model for as long as it takes to draw


def _reworded(model: Model, ids: tuple[int, ...], change: ask.Rewording) -> list[int]:
    """A control token among those replaced was shown by its spelling, and must be read back."""
    tokenizer = model.tokenizer
    encode = tokenizer.continuation if change.start else tokenizer.encode
    controls = not tokenizer.control_ids.isdisjoint(ids[change.start : change.stop])
    return [*ids[: change.start], *encode(change.text, controls=controls), *ids[change.stop :]]


class InspectionHandlers:
    def __init__(self, report: Reporter) -> None:
        self._report = report
        self._is_warm = False
        self._traced: tuple[object, Trace] | None = None
        self._unfinished: tuple[object, Sweeper] | None = None

    def warm_up(self, model: Model) -> None:
        """While the app is idle: the first look inside a model may have kernels to compile."""
        if not self._is_warm and model.info.kind == "decoder":
            self._is_warm = True
            list(model.new_cache().passes([0], 0, taps=model.runner.taps.names))

    def answer(self, model: Model, request: ask.Request[Any]) -> Any:
        report = self._report
        match request:
            case ask.AttentionRow(subject, layer, head):
                return self._trace(model, subject).attention(layer, head)
            case ask.AttentionMatrix((ids, _, _), layer, head, size):
                start = max(0, len(ids) - size)
                span = start, len(ids)
                rows = attention.attention_matrix(model, list(ids), layer, head, span, report)
                return attention.with_earlier_summed(rows, start)
            case ask.Links(subject, source):
                return self._trace(model, subject).links()[..., source].tolist()
            case ask.ExpertsUsed((ids, _, _), size):
                return experts.experts_used(model, list(ids), max(0, len(ids) - size), report)
            case ask.ProfileHeads():
                return attention.profile_heads(model)
            case ask.Lens(subject, last, following):
                return lens(model, subject, last, report=report, following=following)
            case ask.Pushes(subject):
                return self._trace(model, subject).pushes(subject.target, subject.against)
            case ask.Why(subject):
                return self._trace(model, subject).why(subject.target, subject.against)
            case ask.SearchTargets(subject, query, offset, count):
                pool = self._trace(model, subject).pool
                return search_vocabulary(pool, model.tokenizer, query, offset, count)
            case ask.WalkThrough(subject, layer, head):
                return self._trace(model, subject).walk(layer, head)
            case ask.Demonstrate((ids, _, _), topic):
                return demonstrate(model, list(ids), topic, report)
            case ask.WhatIf(subject, parts, hidden):
                return experiments.what_if(model, list(subject.ids), parts, hidden, report)
            case ask.CompareModels(ids, options, changes):
                other = model.unedited
                if changes:
                    other = load_model(options.varied(dict(changes), report), report)
                return compare_ids(model, other, list(ids), report)
        raise TypeError(request)

    def answer_for_any_kind(self, model: AnyModel, request: ForAnyKind) -> Any:
        match request:
            case ask.MapAttention(ids, kind, layer, head):
                return attention_of(model, list(ids), kind, layer, head)
            case ask.FindNeighbours(expression):
                return embeddings.neighbours(model.checkpoint, model.tokenizer, expression)
            case ask.MapWords(words):
                return embeddings.word_map(model.checkpoint, model.tokenizer, list(words))
            case ask.FollowWord(word, first, second):
                return embeddings.word_drift(model, word, first, second)

    def sweep(self, model: Model, request: ask.Sweep) -> Iterator[Sweep]:
        if self._unfinished is None or self._unfinished[0] != (model, request):
            self._unfinished = None  # its memory is free for the new one
            subject = request.subject
            change = request.corrupt
            corrupt = change and _reworded(model, subject.ids, change)
            how = request.method, request.over, request.last
            sweeper = Sweeper(model, subject, *how, corrupt, self._report)
            self._unfinished = (model, request), sweeper
        sent = -REDRAW_SECONDS
        for sweep in self._unfinished[1].run(self._report):
            if sweep.done == sweep.total:
                self._unfinished = None
            elif time.monotonic() - sent < REDRAW_SECONDS:
                continue
            sent = time.monotonic()
            yield sweep

    def _trace(self, model: Model, subject: Subject) -> Trace:
        key = model, subject.ids
        if self._traced is None or self._traced[0] != key:
            self._traced = key, Trace(model, subject.ids, self._report)
        return self._traced[1]
