"""How likely the model finds what it reads in a conversation."""

from collections.abc import Iterator

from glasschat.engine.api import Model
from glasschat.engine.prefixes import common_prefix
from glasschat.engine.steps import Candidate, Step
from glasschat.weights.common.progress import Reporter

STAND_IN = "§"  # for a message's text, to learn which ids around it are the template's


def last_message_span(model: Model, ids: list[int], with_stand_in: list[int], text: str) -> range:
    """Where the last message's text lies in a prompt's ids."""
    stop = len(ids) - common_prefix(ids[::-1], with_stand_in[::-1])
    start = stop
    missing = len(text.strip().encode())
    while start and missing > 0:
        start -= 1
        missing -= len(model.tokenizer.piece(ids[start]))
    return range(start, stop)


def score_span(
    model: Model, ids: list[int], span: range, top: int, report: Reporter
) -> Iterator[Step]:
    first = min(model.prompter.first_scored(ids), span.stop)
    for token in ids[span.start : first]:
        yield Step(Candidate.without_odds(token, model.tokenizer.piece(token)), ())
    if first < span.stop:
        yield from model.score(ids[: span.stop], top, report, span.start)
