"""Answers requests, inside the engine's process."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from glasschat.engine.api import Model
from glasschat.engine.generation import stepping
from glasschat.engine.generation.loop import Generation
from glasschat.engine.inspection import attention, embeddings, experiments, experts, scoring
from glasschat.engine.inspection.results import Subject
from glasschat.engine.inspection.trace import Trace
from glasschat.engine.loader import open_model
from glasschat.engine.sampling.report import search_vocabulary
from glasschat.engine.sampling.sampler import Sampler
from glasschat.engine.service import requests as ask
from glasschat.engine.steps import Step, Token, check_text
from glasschat.weights.common.errors import GlasschatError, UsageError
from glasschat.weights.common.progress import Reporter
from glasschat.weights.tensors import Floats
lazy from glasschat.engine.generation.remote import RemoteModel

FRAME_SECONDS = 0.1  # tokens travel in batches: each one drawn takes a core from the model


class Handlers:
    def __init__(self, report: Reporter) -> None:
        self._report = report
        self._loaded: Model | RemoteModel | None = None
        self._traced: tuple[Subject, Trace] | None = None

    @property
    def _any_model(self) -> Model | RemoteModel:
        if self._loaded is None:
            raise UsageError("No model is loaded. Choose one first.")
        return self._loaded

    @property
    def _model(self) -> Model:
        if not isinstance(model := self._any_model, Model):
            raise UsageError(
                "A server cannot supply this view. Load a model on this machine for it."
            )
        return model

    def handle(self, request: ask.Request[Any]) -> Iterator[Any]:
        """May also yield `None`, to let a cancellation through."""
        match request:
            case ask.Write():
                yield from self._write(request)
            case ask.ReadAhead(place):
                yield from self._model.source(*place, None, self._report).read_ahead()
            case ask.LookAhead(place, tokens):
                greedy = place._replace(sampling=replace(place.sampling, temperature=0))
                for token in tokens:
                    yield token, stepping.look_ahead(self._generation(greedy), token)
            case ask.Score(place, last_message):
                steps = self._scored(place, last_message=last_message)
                while batch := list(islice(steps, self._model.backend.batch)):
                    yield batch
            case _:
                yield self._answer(request)

    def _answer(self, request: ask.Request[Any]) -> Any:
        match request:
            case ask.Load(options):
                self._loaded = open_model(options, self._report)
                return self._loaded.info
            case ask.CheckSettings(sampling):
                if isinstance(self._loaded, Model):
                    Sampler(sampling, 0, self._loaded.tokenizer)
                elif self._loaded:
                    self._loaded.check_settings(sampling)
                return None
            case ask.CountTokens(text):
                check_text(text)
                return len(self._model.tokenizer.encode(text))
            case ask.SearchVocabulary(place, query, offset, count):
                source = self._model.source(*place, None, self._report)
                sampled = source.sample(place.prefix, source.context(place.prefix)[0])
                return search_vocabulary(sampled, self._model.tokenizer, query, offset, count)
            case ask.ReadContext(place):
                return [
                    Token(token, self._model.tokenizer.piece(token)) for token in self._ids(place)
                ]
            case ask.Compare(before, after):
                return experiments.shift(self._model, self._logits(before), self._logits(after))
        return self._inspect(request)

    def _inspect(self, request: ask.Request[Any]) -> Any:
        model, report = self._model, self._report
        match request:
            case ask.AttentionRow(subject, layer, head):
                return self._trace(subject).attention(layer, head)
            case ask.AttentionMatrix((ids, _), layer, head, size):
                start = max(0, len(ids) - size)
                rows = attention.attention_matrix(
                    model, list(ids), layer, head, (start, len(ids)), report
                )
                return attention.with_earlier_summed(rows, start)
            case ask.ExpertsUsed((ids, _), size):
                return experts.experts_used(model, list(ids), max(0, len(ids) - size), report)
            case ask.ProfileHeads():
                return attention.profile_heads(model)
            case ask.Lens(subject):
                return self._trace(subject).lens()
            case ask.Contributions(subject):
                return self._trace(subject).contributions()
            case ask.WalkThrough(subject, layer, head):
                return self._trace(subject).walk(layer, head)
            case ask.WhatIf(subject, heads, layers, hidden):
                return experiments.what_if(model, list(subject.ids), heads, layers, hidden, report)
            case ask.FindNeighbours(expression):
                return embeddings.neighbours(model.checkpoint, model.tokenizer, expression)
            case ask.MapWords(words):
                return embeddings.word_map(model.checkpoint, model.tokenizer, list(words))
            case ask.FollowWord(word, first, second):
                return embeddings.word_drift(model, word, first, second)
        raise TypeError(request)

    def _trace(self, subject: Subject) -> Trace:
        if self._traced is None or self._traced[0] != subject:
            self._traced = subject, Trace(self._model, subject, self._report)
        return self._traced[1]

    def _ids(self, place: ask.Place) -> list[int]:
        return self._model.source(*place, None, self._report).context(place.prefix)[0]

    def _scored(self, place: ask.Place, *, last_message: bool) -> Iterator[Step]:
        ids = self._ids(place)
        span = range(len(ids))
        if last_message and not isinstance(place.prompt, str):
            *earlier, last = place.prompt
            changed = last._replace(content=scoring.STAND_IN, ids=())
            other = self._ids(place._replace(prompt=[*earlier, changed]))
            span = scoring.last_message_span(self._model, ids, other, last.content)
        return scoring.score_span(self._model, ids, span, place.sampling.top, self._report)

    def _logits(self, place: ask.Place) -> Floats:
        return self._model.cache.logits(self._ids(place), self._report)

    def _generation(self, place: ask.Place) -> Generation:
        prompt, sampling, prefix, dropped = place
        return self._any_model.generate(
            prompt, sampling, prefix=prefix, dropped=dropped, report=self._report
        )

    def _write(self, request: ask.Write) -> Iterator[ask.Written | ask.Upcoming | None]:
        generation = self._generation(request.place)
        batch: list[Step] = []
        started, sent, speed = 0.0, 0.0, None
        steps = chain(
            stepping.force_parts(generation, request.forced),
            stepping.sample_until(generation, request.count, request.until_below),
        )
        try:
            for count, step in enumerate(steps):
                batch.append(step)
                now = time.perf_counter()
                started = started or now
                speed = count / (now - started) if count >= 4 else None
                due = now - sent >= FRAME_SECONDS
                if due and generation.reason is None and request.count is None:
                    yield ask.Written(batch, speed)
                    batch, sent = [], now
                else:
                    yield None
            upcoming = None if generation.reason else generation.peek()
        except GlasschatError:
            if batch:  # what came before a failure is kept
                yield ask.Written(batch, speed, generation.reason)
            raise
        # Only now, so that drawing a step does not compete with computing the next.
        if batch or generation.reason:
            yield ask.Written(batch, speed, generation.reason)
        if upcoming:
            yield ask.Upcoming(upcoming)
