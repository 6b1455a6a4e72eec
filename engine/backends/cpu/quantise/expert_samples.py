"""Which tokens of the sample text each expert is measured on.

A short text sends some experts few tokens or none, and a few tokens say little about which of an
expert's neurons are loud. So each also reads the tokens that came closest to choosing it.
"""

import torch
from torch import Tensor

NEAR_MISSES = 32


class ExpertSamples:
    def __init__(self, scores: Tensor, chosen: Tensor) -> None:
        """`scores` is [token, expert], and `chosen` is [token, choice], best first."""
        self._chosen = chosen
        self.tokens: list[Tensor] = []  # for each expert: those that chose it, then near misses
        margins = scores - scores.gather(1, chosen[:, -1:])
        for expert, margin in enumerate(margins.T):
            chose = (chosen == expert).any(1)
            others = (~chose).nonzero()[:, 0]
            nearest = margin[others].topk(min(NEAR_MISSES, len(others))).indices
            self.tokens.append(torch.cat([chose.nonzero()[:, 0], others[nearest]]))

    def by_expert(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Splits rows that go expert after expert, as `tokens` does."""
        return torch.split(rows, [len(tokens) for tokens in self.tokens])

    def by_choice(self, results: list[Tensor]) -> Tensor:
        """From each expert's rows to [token, choice, column], without the near misses."""
        routed = results[0].new_empty(*self._chosen.shape, results[0].shape[1])
        for expert, rows in enumerate(results):
            using = self._chosen == expert
            routed[using] = rows[: int(using.sum())]
        return routed
