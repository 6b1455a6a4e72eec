"""The stops, in order."""

from collections.abc import Callable
from typing import NamedTuple

from glasschat.engine.inspection.results import why_no_attention_map
from glasschat.engine.inspection.walk_results import Topic
from glasschat.tui.drawing.walk import (
    inputs,
    order,
    outputs,
    position,
    scores,
    speed,
    stream,
    weights,
)
from glasschat.tui.drawing.walk.journey import Journey, Lesson, Place


class Stop(NamedTuple):
    name: str
    place: Place | None  # in the diagram
    tell: Callable[..., Lesson]  # is given the journey, and then any demonstration
    of_attention: bool = False
    topic: Topic | None = None  # of the demonstration, which is run only for this stop

    def topic_for(self, journey: Journey) -> Topic | None:
        """None where there is nothing to run."""
        if self.of_attention and not journey.spec.attention_layers:
            return None
        if self.topic == "continuation" and journey.drawn:  # the draw is shown in its place
            return None
        return self.topic

    def lesson(self, journey: Journey) -> Lesson:
        # A demonstration finds a layer with attention for itself.
        layer = None if self.topic else journey.layer
        if self.of_attention and (reason := why_no_attention_map(journey.spec, layer)):
            return Lesson(reason)
        if self.topic_for(journey) is None:
            return self.tell(journey)
        if journey.demonstration is None:
            return Lesson("Running the model…")
        return self.tell(journey, journey.demonstration)


STOPS = (
    Stop("the model", None, inputs.overview),
    Stop("tokens", "tokens", inputs.tokens),
    Stop("embedding", "embedding", inputs.embedding),
    Stop("position", "embedding", position.position),
    Stop("norm", "mixer", stream.norm),
    Stop("query, key and value", "mixer", scores.projections),
    Stop("one score", "mixer", scores.one_score, of_attention=True),
    Stop("causal mask", "mixer", scores.causal_mask, of_attention=True),
    Stop("softmax", "mixer", weights.softmax, of_attention=True),
    Stop("the scale", "mixer", weights.scale, of_attention=True),
    Stop("weighted sum", "mixer", weights.weighted_sum, of_attention=True),
    Stop("word order", "mixer", order.word_order, of_attention=True, topic="word order"),
    Stop("residual", "add", stream.residual),
    Stop("feed-forward", "feed-forward", stream.feed_forward),
    Stop("further layers", "layers", stream.further_layers),
    Stop("logits", "logits", outputs.logits),
    Stop("probabilities", "logits", outputs.probabilities),
    Stop("next token", "next", outputs.next_token, topic="continuation"),
    Stop("all at once", "tokens", speed.all_at_once, topic="all at once"),
    Stop(
        "attention's cost", "mixer", speed.attention_cost, of_attention=True, topic="attention cost"
    ),
    Stop("the cache", "mixer", speed.cache, topic="cache"),
)
