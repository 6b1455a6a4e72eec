"""A loaded encoder: the Python API for filling in masks and for classifying."""

import numpy as np

from glasschat.engine.encoders.encoder import EncoderRunner
from glasschat.engine.encoders.results import Blank, Label, Verdict
from glasschat.engine.options import ModelInfo
from glasschat.engine.sampling.pool import largest
from glasschat.engine.sampling.report import candidates
from glasschat.engine.sampling.sampler import whole_pool
from glasschat.engine.steps import Token, check_prompt
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import UsageError
from glasschat.weights.encoders.spec import Classifier


class EncoderModel:
    """Not for use by two threads at once."""

    def __init__(
        self,
        info: ModelInfo,
        checkpoint: Checkpoint,
        tokenizer: Tokenizer,
        runner: EncoderRunner,
        *,
        special: bool,
    ) -> None:
        self.info = info
        self.checkpoint = checkpoint
        self.tokenizer = tokenizer
        self.runner = runner
        self._special = special

    def document(self, text: str) -> list[int]:
        """The ids that it reads. They must fit in the window."""
        check_prompt(text)
        self.runner.refuse_far_too_long(text, self.tokenizer)
        return self.runner.checked(self.tokenizer.document(text, controls=self._special))

    def tokens(self, text: str) -> list[Token]:
        return self._tokens(self.document(text))

    def _tokens(self, ids: list[int]) -> list[Token]:
        return [Token(token, self.tokenizer.piece(token)) for token in ids]

    def verdict(self, text: str, top: int) -> Verdict:
        """Whatever its head has to say of the text."""
        if isinstance(head := self.runner.spec.head, Classifier):
            ids = self.document(text)
            return Verdict(self._tokens(ids), labels=self._labels(head, ids))
        return self.filled(text, top) if self.info.mask in text else Verdict(self.tokens(text))

    def fill(self, text: str, top: int = 10) -> list[Blank]:
        """The likeliest tokens for each mask, with the other masks still in place."""
        return list(self.filled(text, top).blanks)

    def filled(self, text: str, top: int) -> Verdict:
        """As `fill`, with the text's tokens."""
        if isinstance(self.runner.spec.head, Classifier):
            raise UsageError(
                f"{self.info.name} classifies texts, and fills no mask. Use `classify`."
            )
        if not self.info.mask:
            raise UsageError("This model's tokenizer has no mask token. Check --tokenizer.")
        ids = self.document(text)
        mask = self.tokenizer.encode(self.info.mask)[-1]
        positions = [position for position, token in enumerate(ids) if token == mask]
        if not positions:
            raise UsageError(
                f"The text has no mask. Write {self.info.mask} in the place of a word."
            )
        blanks = []
        for position, logits in zip(positions, self.runner.logits(ids, positions), strict=True):
            pool = whole_pool(logits, self.tokenizer)
            best = largest(pool.scores, max(0, min(top, len(pool)))).tolist()
            ranks = range(1, len(best) + 1)
            blanks.append(Blank(position, tuple(candidates(pool, best, ranks, self.tokenizer))))
        return Verdict(self._tokens(ids), blanks)

    def classify(self, text: str) -> list[Label]:
        """Every label, the likeliest first."""
        head = self.runner.spec.head
        if not isinstance(head, Classifier):
            raise UsageError(f"{self.info.name} fills in masks, and has no labels. Use `fill`.")
        return self._labels(head, self.document(text))

    def _labels(self, head: Classifier, ids: list[int]) -> list[Label]:
        logits = self.runner.logits(ids, [0])[0].astype(np.float64)
        # A label that excludes no other competes only with its own absence.
        totals = np.logaddexp.reduce(logits) if head.exclusive else np.logaddexp(logits, 0)
        labels = map(Label, head.labels, np.exp(logits - totals).tolist(), strict=True)
        return sorted(labels, key=lambda label: label.probability, reverse=True)
