"""Answers requests, inside the engine's process."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from glasschat.engine.api import Model
from glasschat.engine.edits import SERVER_TAKES_NO_EDITS, UNEDITED, ModelEdits
from glasschat.engine.encoders.api import EncoderModel
from glasschat.engine.generation import stepping
from glasschat.engine.generation.loop import Generation
from glasschat.engine.inspection import experiments, scoring
from glasschat.engine.kinds import unsuited
from glasschat.engine.loader import as_decoder, load_any, open_model
from glasschat.engine.sampling.report import search_vocabulary
from glasschat.engine.sampling.sampler import Sampler
from glasschat.engine.service import requests as ask
from glasschat.engine.service.inspections import ForAnyKind, InspectionHandlers
from glasschat.engine.steps import Step, Token, check_text
from glasschat.weights.common.errors import GlasschatError, UsageError
from glasschat.weights.common.progress import Reporter
from glasschat.weights.tensors import Floats
lazy from glasschat.engine.generation.remote import RemoteModel

FRAME_SECONDS = 0.1  # tokens travel in batches: each one drawn takes a core from the model


class Handlers:
    def __init__(self, report: Reporter) -> None:
        self._report = report
        self._unedited: Model | RemoteModel | EncoderModel | None = None
        self._edited: Model | None = None  # the last one asked for, with its cache
        self._edits = UNEDITED  # of the request at hand
        self._inspections = InspectionHandlers(report)

    @property
    def _loaded(self) -> Model | RemoteModel | EncoderModel:
        model = self._unedited
        if model is None:
            raise UsageError("No model is loaded. Choose one first.")
        if not self._edits:
            return model
        if not isinstance(model, Model | EncoderModel):
            raise UsageError(SERVER_TAKES_NO_EDITS)
        if self._edited is None or self._edited.info.edits != self._edits:
            self._edited = as_decoder(model).with_edits(self._edits, self._report)
        return self._edited

    @property
    def _writer(self) -> Model | RemoteModel:
        if isinstance(model := self._loaded, EncoderModel):
            raise unsuited(model.info.name, model.checkpoint.spec)
        return model

    @property
    def _local(self) -> Model | EncoderModel:
        if not isinstance(model := self._loaded, Model | EncoderModel):
            raise UsageError(
                "A server cannot supply this view. Load a model on this machine for it."
            )
        return model

    @property
    def _model(self) -> Model:
        if isinstance(model := self._local, EncoderModel):
            raise unsuited(model.info.name, model.checkpoint.spec)
        return model

    @property
    def _encoder(self) -> EncoderModel:
        encoder = self._local
        assert isinstance(encoder, EncoderModel)
        return encoder

    def handle(self, request: ask.Request[Any], edits: ModelEdits = UNEDITED) -> Iterator[Any]:
        """May also yield `None`, to let a cancellation through."""
        self._edits = edits
        match request:
            case ask.Sample():
                yield from self._sample(request)
            case ask.Sweep():
                yield from self._inspections.sweep(self._model, request)
            case ask.Write():
                yield from self._write(request)
            case ask.ReadAhead(place):
                yield from self._model.source(*place, None, self._report).read_ahead()
                yield None
                self._inspections.warm_up(self._model)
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
                load = load_any if options.server is None else open_model
                self._unedited = load(options, self._report)
                self._edited = None
                return self._unedited.info
            case ask.Describe():
                return self._loaded.info
            case ask.CheckSettings(sampling):
                if isinstance(self._unedited, Model):
                    Sampler(sampling, 0, self._unedited.tokenizer)
                elif self._unedited and not isinstance(self._unedited, EncoderModel):
                    self._unedited.check_settings(sampling)
                return None
            case ask.CountTokens(text):
                check_text(text)
                return len(self._local.tokenizer.encode(text))
            case ask.SearchVocabulary(place, query, offset, count):
                source = self._model.source(*place, None, self._report)
                tokenizer = self._model.tokenizer
                sampled = source.sample(place.prefix, source.context(place.prefix)[0])
                return search_vocabulary(sampled.model, tokenizer, query, offset, count, sampled)
            case ask.ReadContext(place):
                return [
                    Token(token, self._model.tokenizer.piece(token)) for token in self._ids(place)
                ]
            case ask.Compare(before, after):
                return experiments.shift(self._model, self._logits(before), self._logits(after))
            case ask.ReadText(text):
                return self._encoder.tokens(text)
            case ask.Judge(text, top):
                return self._encoder.verdict(text, top)
        if isinstance(request, ForAnyKind):
            return self._inspections.answer_for_any_kind(self._local, request)
        return self._inspections.answer(self._model, request)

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
        return self._writer.generate(
            prompt, sampling, prefix=prefix, dropped=dropped, report=self._report
        )

    def _sample(self, request: ask.Sample) -> Iterator[dict[int, ask.Written]]:
        prompt, sampling, prefix, dropped = request.place
        batch = self._writer.sample(
            prompt, request.count, sampling, prefix=prefix, dropped=dropped, report=self._report
        )
        unsent: dict[int, ask.Written] = {}
        sent = time.perf_counter()
        for number, step in batch:
            earlier = unsent[number].steps if number in unsent else []
            unsent[number] = ask.Written([*earlier, step], None, batch.replies[number].reason)
            if time.perf_counter() - sent >= 2 * FRAME_SECONDS:
                yield unsent
                unsent = {}
                sent = time.perf_counter()
        yield unsent

    def _write(self, request: ask.Write) -> Iterator[ask.Written | ask.Upcoming | None]:
        generation = self._generation(request.place)
        batch: list[Step] = []
        started = 0.0
        sent = 0.0
        speed = None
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
                    batch = []
                    sent = now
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
