"""Runs an encoder: all of a text in one pass, of which nothing is kept for the next."""

import numpy as np

from glasschat.engine.backends.base import LOGITS, Backend, Pass
from glasschat.engine.encoders.passes import Source, SourcedSpan
from glasschat.engine.encoders.positions import learned_positions
from glasschat.engine.encoders.transformer import encode, predict
from glasschat.engine.runner import NotANumberError
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import UsageError
from glasschat.weights.encoders.spec import EncoderSpec
from glasschat.weights.tensors import Floats

ENCODED = LOGITS  # what a pass calls its last value


class TooLongError(UsageError):
    def __init__(self, tokens: str, window: int) -> None:
        super().__init__(
            f"The text has {tokens} tokens, and this model reads at most {window:,}. Shorten it."
        )


class EncoderRunner:
    def __init__(self, half: Checkpoint, backend: Backend, context: int) -> None:
        assert isinstance(half.spec, EncoderSpec)
        self.spec = half.spec
        self.backend = backend
        self.window = min(context, self.spec.max_context)
        self._tensors = half.tensors
        self._key_values = backend.new_key_values()

    def refuse_far_too_long(self, text: str, tokenizer: Tokenizer) -> None:
        """Without tokenizing all of it."""
        if tokenizer.far_exceeds(text, most := 2 * self.window):
            raise TooLongError(f"over {most:,}", self.window)

    def checked(self, ids: list[int]) -> list[int]:
        if len(ids) > self.window:
            raise TooLongError(f"{len(ids):,}", self.window)
        if max(ids, default=0) >= self.spec.vocab_size:
            raise UsageError("The text holds a token that this model does not know. Remove it.")
        return ids

    def embed(self, ids: list[int]) -> Floats:
        rows = self._tensors["embedding.weight"].take(ids)
        if self.spec.token_types:
            rows += self._tensors["token_types.weight"].take([0])  # there is only one text
        if self.spec.learned_positions:
            rows += self._tensors["positions.weight"].take(learned_positions(self.spec, ids))
        return rows

    def run(self, ids: list[int], taps: frozenset[str] = frozenset()) -> dict[str, Floats]:
        """A row of `ENCODED`, and of each tap, for each token."""
        length = len(self.checked(ids))
        self._key_values.prepare(0, length)
        source = Source(ids, self._key_values)
        span = SourcedSpan(range(length), length, self._key_values, source=source)
        return self._run(Pass(self.embed(ids), [span], taps=taps, program=encode))

    def logits(self, ids: list[int], positions: list[int]) -> Floats:
        """The head's, for the tokens at those positions."""
        encoded = self.run(ids)[ENCODED][positions]
        return self._run(Pass.stateless(encoded, program=predict))[LOGITS]

    def _run(self, work: Pass) -> dict[str, Floats]:
        (result,) = work.by_span(self.backend.run(work))
        if not np.isfinite(result[LOGITS]).all():
            raise NotANumberError
        return result
