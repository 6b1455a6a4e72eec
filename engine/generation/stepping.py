"""Ways of moving a reply on by hand."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from glasschat.engine.generation.loop import Generation
from glasschat.engine.steps import Step

LOOKAHEAD_TOKENS = 8


def force_parts(generation: Generation, parts: Sequence[int | str]) -> Iterator[Step]:
    """Each part is a token's id, or text."""
    tokens: list[int] = []
    for part in parts:
        if isinstance(part, int):
            tokens.append(part)
        else:
            opens_reply = not tokens and not generation.tokens
            tokens += generation.spell(part, opens_reply=opens_reply)
    for step in generation.force(tokens):
        yield step._replace(forced=True)


def sample_until(generation: Generation, count: int | None, unsure_below: float) -> Iterator[Step]:
    """Stops after `count` tokens, or before one whose favourite is less likely than the limit."""
    if count is None and not unsure_below:
        yield from generation
    written = 0
    while generation.reason is None and written != count:
        favourites = generation.peek().top if written and unsure_below else ()
        if favourites and math.exp(favourites[0].logprob) < unsure_below:
            return
        written += 1
        yield generation.advance()


def look_ahead(generation: Generation, token: int) -> str:
    """The first few words that would follow a candidate."""
    generation.advance(token)
    return "".join(step.text for step in islice(generation, LOOKAHEAD_TOKENS))
