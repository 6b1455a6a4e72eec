"""Runs the stages and makes the draw."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from glasschat.engine.sampling.grammar import Grammar
from glasschat.engine.sampling.pool import Pool, leading
from glasschat.engine.sampling.settings import Sampling, SettingError
from glasschat.engine.sampling.stages import STAGES, StageInputs
from glasschat.engine.steps import Draw, StageReport
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.common.errors import UsageError
from glasschat.weights.tensors import Floats
lazy from glasschat.engine.sampling.constraint import Constraint


class Sampled(NamedTuple):
    token: int
    draw: Draw | None
    model: Pool
    stages: tuple[StageReport, ...]
    pools: tuple[Pool, ...]  # after each stage

    @property
    def final(self) -> Pool:
        return self.pools[-1] if self.pools else self.model


def uniform(seed: int, index: int, purpose: str) -> float:
    """Keeps no state, so that rewinding and speculation cannot change a draw."""
    digest = hashlib.blake2b(f"{seed} {index} {purpose}".encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / (1 << 53)


def whole_pool(logits: Floats, tokenizer: Tokenizer) -> Pool:
    """Rows that only pad the vocabulary are left out."""
    return Pool(tokenizer.all_ids[: len(logits)], logits[: tokenizer.size])


class Sampler:
    def __init__(
        self, settings: Sampling, seed: int, tokenizer: Tokenizer, grammar: Grammar | None = None
    ) -> None:
        """A `grammar` takes the place of the settings' constraint."""
        self.settings = settings
        self._seed = seed
        self._tokenizer = tokenizer
        self._biases = {self._resolve("logit_bias", t): amount for t, amount in settings.biases()}
        self._banned = [self._resolve("ban", token) for token in settings.ban]
        shown = {stage.name: stage.shown(settings) for stage in STAGES}
        self._constraint = None
        if grammar:
            self._constraint = Constraint("tools", grammar.source, tokenizer, grammar.trigger)
            shown["constraint"] = ""
        elif settings.constrained:
            setting = "regex" if settings.regex is not None else "json_schema"
            self._constraint = Constraint(setting, getattr(settings, setting), tokenizer)
        active = (stage for stage in STAGES if shown[stage.name] is not None)
        self._stages = [(stage, f"{stage.name} {shown[stage.name]}".strip()) for stage in active]

    def _resolve(self, setting: str, token: str) -> int:
        try:
            return self._tokenizer.single_id(token)
        except UsageError as error:
            raise SettingError(setting, str(error)) from None

    def draw_for(self, index: int) -> float:
        """The number that will pick the reply's token of that index. 0 picks the favourite."""
        return uniform(self._seed, index, "draw") if self.settings.temperature else 0.0

    def permits(self, reply: Sequence[int], token: int) -> bool:
        allowed = self._constraint.allowed(reply) if self._constraint else None
        return allowed is None or bool(allowed[token])

    def accepts(self, text: str) -> bool:
        """Whether the constraint, if there is one, takes `text` as a whole reply."""
        return self._constraint is None or self._constraint.accepts(text)

    def sample(
        self,
        logits: Floats,
        context: Sequence[int],
        reply: Sequence[int],
        *,
        constrained: bool = True,
    ) -> Sampled:
        pool = model = whole_pool(logits, self._tokenizer)
        allowed = self._constraint.allowed(reply) if self._constraint and constrained else None
        random = partial(uniform, self._seed, len(reply))
        inputs = StageInputs(
            self.settings,
            context,
            reply,
            self._biases,
            self._banned,
            allowed,
            self._tokenizer.piece,
            random,
        )
        reports = []
        pools = []
        for stage, label in self._stages:
            before = pool
            pool = stage.apply(pool, inputs)
            if rescued := not len(pool):
                # The constraint outranks the stages before it.
                best = stage.apply(model, inputs) if stage.name == "constraint" else before
                pool = best.keep(best.scores.argmax(0, keepdims=True))
            reports.append(StageReport(stage.name, label, len(pool), rescued))
            pools.append(pool)
        token = int(pool.ids[0])
        draw = None
        if self.settings.temperature:
            value = self.draw_for(len(reply))
            places, sums = leading(pool.scores, pool.probabilities, value)
            # Rounding can leave the sum short of the draw; never land on an impossible token then.
            last = int(np.searchsorted(sums, sums[-1]))
            token = int(pool.ids[places[last]])
            draw = Draw(value, float(sums[last - 1]) if last else 0.0, float(sums[last]))
        return Sampled(token, draw, model, tuple(reports), tuple(pools))
