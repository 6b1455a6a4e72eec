"""The walk's experiments, by their topic."""

from typing import get_args

from glasschat.engine.api import Model
from glasschat.engine.inspection import timings
from glasschat.engine.inspection.positions import word_order
from glasschat.engine.inspection.walk_results import Continuation, Demonstration, Topic
from glasschat.engine.sampling.report import describe
from glasschat.engine.sampling.sampler import whole_pool
from glasschat.engine.steps import Candidate
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter, ignore_progress

CONTINUED_TOKENS = 10


def _continuation(model: Model, ids: list[int], report: Reporter) -> Continuation:
    """The favourite each time, until a control token or the window's end."""
    tokenizer = model.tokenizer
    cache = model.cache.fork()
    favourites: list[Candidate] = []
    for _ in range(min(CONTINUED_TOKENS, model.info.context - len(ids) + 1)):
        logits = cache.logits([*ids, *(each.id for each in favourites)], report)
        favourites += describe(whole_pool(logits, tokenizer), 0, 1, tokenizer).top
        if favourites[-1].id in tokenizer.control_ids:
            break
    return Continuation(tuple(favourites))


def demonstrate(
    model: Model, ids: list[int], topic: Topic, report: Reporter = ignore_progress
) -> Demonstration:
    match topic:
        case "word order":
            return word_order(model, ids)
        case "continuation":
            return _continuation(model, ids, report)
        case "all at once":
            return timings.all_at_once(model, ids, report)
        case "attention cost":
            return timings.attention_cost(model, ids, report)
        case "cache":
            return timings.cache_saving(model, ids, report)
    topics = ", ".join(map(repr, get_args(Topic.__value__)))
    raise UsageError(f"There is no demonstration {topic!r:.40}. Choose one of {topics}.")
