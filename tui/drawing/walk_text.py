"""What is said at each stop of the walk. Every claim comes from the model's spec or its pass."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from glasschat.engine.inspection.results import Walk
from glasschat.engine.steps import Step, Token
from glasschat.tui.drawing.text import percent, plural, quoted_token
from glasschat.weights.spec import ModelSpec

STOPS = (
    "text", "id", "embedding", "position", "norm", "query, key and value", "scaled scores",
    "causal mask", "softmax", "weighted sum", "residual", "feed-forward", "further layers",
    "logits", "probabilities", "draw",
)  # fmt: skip
ACTIVATIONS = {"silu": "SiLU", "gelu": "GELU", "gelu_tanh": "GELU", "relu": "ReLU"}


class Journey(NamedTuple):
    """A token's numbers through one layer and head, with what is needed to tell of them."""

    walk: Walk
    spec: ModelSpec
    tokens: Sequence[Token]
    position: int
    layer: int
    head: int
    following: Step | None  # the step that this pass led to, if one was taken


def _position(journey: Journey) -> str:
    if journey.spec.learned_positions:
        return (
            "This model has a learned vector for each position. That of position "
            f"{journey.position} is added to the embedding."
        )
    if journey.spec.attention_layers[journey.layer].rotary:
        return (
            "This model adds nothing for position. Inside attention it turns pairs of each "
            "query's and key's numbers by angles that grow with the position, here "
            f"{journey.position}."
        )
    return (
        "This layer uses no positions at all. It knows of order only through the mask and "
        "the other layers."
    )


def _draw(journey: Journey) -> str:
    step = journey.following
    if step and step.draw:
        how = (
            "The sampler's stages reshape the odds, and a random number picks among what is "
            f"left. It was {step.draw.value:.2f}"
        )
    else:
        how = (
            "A sampler picks the next token from these odds. Here this model drew no random number"
        )
    if step:
        return f"{how}, and the next token is {quoted_token(step.chosen.piece)}."
    return f"{how}, and the likeliest is {quoted_token(journey.walk.top[0].piece)}."


def explanation(journey: Journey, stop: str) -> str:
    spec = journey.spec
    mixer = spec.attention_layers[journey.layer]
    dense = spec.layers[journey.layer].dense
    assert dense is not None
    walk = journey.walk
    token = journey.tokens[journey.position]
    word = quoted_token(token.piece)
    output_norm = " after a norm of its own" if spec.output_norms else ""
    match stop:
        case "text":
            return (
                "A model reads tokens, not letters: common words are one, and rare ones several. "
                f"We follow {word}, at position {journey.position}."
            )
        case "id":
            return (
                f"Each token has a number in a vocabulary of {spec.vocab_size:,}. That of {word} "
                f"is {token.id}."
            )
        case "embedding":
            scaled = f", times {spec.embedding_scale:.1f}," if spec.embedding_scale != 1 else ""
            return (
                f"The id picks one row of a table of {spec.vocab_size:,} × {spec.width:,} learned "
                f"numbers. That row{scaled} is all that the model knows of the token so far."
            )
        case "position":
            return _position(journey)
        case "norm":
            centring = "is divided by its root mean square"
            if spec.norm == "layer":
                centring = "has its mean taken off, and is divided by its spread"
            return (
                f"Before attention in layer {journey.layer}, the vector {centring}. Each number "
                "is then scaled by a learned weight."
            )
        case "query, key and value":
            normed = ", and the first two are normed" if mixer.query_key_norm else ""
            return (
                "Three matrices make a query (what the token looks for), a key (what it offers) "
                f"and a value (what it passes on){normed}. These belong to head {journey.head} of "
                f"{spec.heads}, counting from 0."
            )
        case "scaled scores":
            cap = f", then softly capped at {mixer.cap:g}" if mixer.cap else ""
            return (
                "The query is multiplied with each token's key and scaled by "
                f"{mixer.scale:.3f}{cap}. A higher score is a better match."
            )
        case "causal mask":
            window = mixer.window
            earlier = f"at most {window - 1:,} tokens" if window else "the tokens"
            seen = sum(score > -math.inf for score in walk.scores)
            return (
                f"A token may see only itself and {earlier} before it, which makes "
                f"{plural(seen, 'token')} here. Every other score counts as minus infinity."
            )
        case "softmax":
            largest = max(walk.weights)
            strongest = journey.tokens[walk.weights.index(largest)]
            return (
                "Softmax turns the scores into weights that add up to 1. The largest, "
                f"{percent(largest)}, goes to {quoted_token(strongest.piece)}."
            )
        case "weighted sum":
            return (
                "The tokens' values are added up with those weights. All "
                f"{plural(spec.heads, 'head')} are then joined and multiplied by one more matrix."
            )
        case "residual":
            return (
                f"Attention's result is added{output_norm} to the token's vector, and does not "
                "replace it. That running sum is called the residual stream."
            )
        case "feed-forward":
            source = " from before attention" if spec.parallel_block else ""
            activation = ACTIVATIONS[spec.activation]
            through = f"passed through {activation}"
            if dense.gated:
                through = f"each multiplied by a {activation} gate"
            return (
                f"The vector{source} is normed and widened to {dense.width:,} numbers, "
                f"{through}. It is narrowed again and added to the stream{output_norm}."
            )
        case "further layers":
            later = len(spec.layers) - journey.layer - 1
            verb = "follows" if later == 1 else "follow"
            return (
                f"{plural(later, 'more layer')} {verb}, built alike but with other weights. This "
                "is the stream after the last."
            )
        case "logits":
            cap = ", then softly capped" if spec.logit_cap else ""
            return (
                "After a final norm, the vector is multiplied with one row for each token of the "
                f"vocabulary{cap}. Those scores are the logits."
            )
        case "probabilities":
            best = walk.top[0]
            return (
                "Softmax turns the logits into the model's probabilities. Its favourite is "
                f"{quoted_token(best.piece)}, at {percent(math.exp(best.logprob))}."
            )
        case "draw":
            return _draw(journey)
    raise ValueError(stop)
