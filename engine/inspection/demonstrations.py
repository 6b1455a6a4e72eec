"""The walk's experiments, by their topic."""

from typing import get_args

from glasschat.engine.api import Model
from glasschat.engine.inspection import timings
from glasschat.engine.inspection.positions import word_order
from glasschat.engine.inspection.walk_results import Demonstration, Topic
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter, ignore_progress


def demonstrate(
    model: Model, ids: list[int], topic: Topic, report: Reporter = ignore_progress
) -> Demonstration:
    match topic:
        case "word order":
            return word_order(model, ids)
        case "all at once":
            return timings.all_at_once(model, ids, report)
        case "attention cost":
            return timings.attention_cost(model, ids, report)
        case "cache":
            return timings.cache_saving(model, ids, report)
    topics = ", ".join(map(repr, get_args(Topic.__value__)))
    raise UsageError(f"There is no demonstration {topic!r:.40}. Choose one of {topics}.")
