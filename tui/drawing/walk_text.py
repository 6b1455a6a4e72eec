"""What is said at each stop of the walk. Every claim comes from the model's spec or its pass."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from glasschat.engine.inspection.results import Walk, why_no_attention_map
from glasschat.engine.steps import Step, Token
from glasschat.tui.drawing.internals.experts import choice_list
from glasschat.tui.drawing.text import percent, plural, quoted_token
from glasschat.weights.layers import Attention, DeltaNet, ShortConvolution
from glasschat.weights.spec import ModelSpec

STOPS = (
    "text", "id", "embedding", "position", "norm", "query, key and value", "scaled scores",
    "causal mask", "softmax", "weighted sum", "residual", "feed-forward", "further layers",
    "logits", "probabilities", "draw",
)  # fmt: skip
MIXER_STOPS = STOPS[STOPS.index("query, key and value") : STOPS.index("residual")]
ACTIVATIONS = {
    "silu": "SiLU",
    "gelu": "GELU",
    "gelu_tanh": "GELU",
    "quick_gelu": "GELU",
    "relu": "ReLU",
}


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
    mixer = journey.spec.layers[journey.layer].mixer
    if not isinstance(mixer, Attention):
        return "This layer needs no positions: it takes the tokens one after another."
    if mixer.rotary:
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


def _norm(journey: Journey) -> str:
    spec = journey.spec
    if not spec.input_norms:
        return "This model has no norm here. It norms what each block gives back instead."
    centring = "is divided by its root mean square"
    if spec.norm == "layer":
        centring = "has its mean taken off, and is divided by its spread"
    block = "attention" if journey.layer in spec.attention_layers else "the mixer"
    return (
        f"Before {block} in layer {journey.layer}, the vector {centring}. Each number "
        "is then scaled by a learned weight."
    )


def _projections(journey: Journey, mixer: Attention) -> str:
    making = "Three matrices make"
    source = ""
    if mixer.cache_of is not None:
        making = "Each token has"
        source = f" This layer makes only queries. The others are those of layer {mixer.cache_of}."
    elif mixer.values_from_keys:
        making = "Two matrices make"
        source = " Key and value come from the same matrix."
    normed = ", and the first two are normed" if mixer.query_key_norm else ""
    return (
        f"{making} a query (what the token looks for), a key (what it offers) and a value (what "
        f"it passes on){normed}.{source} These belong to head {journey.head} of {mixer.heads}, "
        "counting from 0."
    )


def _attention(journey: Journey, mixer: Attention, stop: str) -> str:
    walk = journey.walk
    match stop:
        case "query, key and value":
            return _projections(journey, mixer)
        case "scaled scores":
            cap = f", then softly capped at {mixer.cap:g}" if mixer.cap else ""
            return (
                "The query is multiplied with each token's key and scaled by "
                f"{mixer.scale:.3f}{cap}. A higher score is a better match."
            )
        case "causal mask":
            earlier = f"at most {mixer.window - 1:,} tokens" if mixer.window else "the tokens"
            seen = sum(score > -math.inf for score in walk.scores)
            return (
                f"A token may see only itself and {earlier} before it, which makes "
                f"{plural(seen, 'token')} here. Every other score counts as minus infinity."
            )
        case "softmax":
            largest = max(walk.weights)
            strongest = journey.tokens[walk.weights.index(largest)]
            sunk = percent(max(0, 1 - sum(walk.weights)))
            sink = f", with {sunk} for a learned sink that passes nothing on" if mixer.sinks else ""
            return (
                f"Softmax turns the scores into weights that add up to 1{sink}. The largest, "
                f"{percent(largest)}, goes to {quoted_token(strongest.piece)}."
            )
    gate = ", and pass through a gate" if mixer.gated else ""
    return (
        f"The tokens' values are added up with those weights{gate}. All "
        f"{plural(mixer.heads, 'head')} are then joined and multiplied by one more matrix."
    )


def _recurrence(journey: Journey, mixer: DeltaNet | ShortConvolution, stop: str) -> str:
    if stop == "weighted sum":
        return "What the layer gathered passes through a gate, and one more matrix."
    if stop != "query, key and value":
        return why_no_attention_map(journey.spec, journey.layer) or ""
    if isinstance(mixer, ShortConvolution):
        return (
            "This layer is a short convolution, with no query, key or value. Each number is "
            f"blended with its own in the {plural(mixer.kernel_size - 1, 'token')} before."
        )
    return (
        f"This layer is a gated DeltaNet. Each of its {plural(mixer.value_heads, 'head')} keeps "
        f"a {mixer.key_head_width} × {mixer.value_head_width} matrix from keys to values. A token "
        "fades it, corrects it with its own key and value, and asks it its query."
    )


def _addition(spec: ModelSpec) -> str:
    """How a block's result is changed before it is added."""
    norm = " after a norm of its own" if spec.output_norms else ""
    return norm + (f", times {spec.residual_scale:.3g}," if spec.residual_scale != 1 else "")


def _feed_forward(journey: Journey) -> str:
    spec = journey.spec
    layer = spec.layers[journey.layer]
    sentences = []
    if layer.experts:
        sentences.append(
            f"A router picks {layer.experts.chosen} of {layer.experts.count} small feed-forwards, "
            f"the experts: {choice_list(journey.walk.experts)}. Their results are blended"
            + (", with that of a block that every token uses," if layer.dense else "")
            + f" and added to the stream{_addition(spec).rstrip(',')}."
        )
    elif layer.dense:
        source = " from before attention" if spec.parallel_block else ""
        widened = "normed and widened" if spec.input_norms else "widened"
        activation = ACTIVATIONS[spec.activation]
        through = f"passed through {activation}"
        if layer.dense.gated:
            through = f"each multiplied by a {activation} gate"
        sentences.append(
            f"The vector{source} is {widened} to {layer.dense.width:,} numbers, {through}. It is "
            f"narrowed again and added to the stream{_addition(spec).rstrip(',')}."
        )
    if spec.layer_embedding_width:
        sentences.append("A second embedding of the token, this layer's own, is added too.")
    if spec.scaled_layers:
        sentences.append("The stream is then scaled by a learned number.")
    return " ".join(sentences)


def explanation(journey: Journey, stop: str) -> str:
    spec = journey.spec
    mixer = spec.layers[journey.layer].mixer
    if stop in MIXER_STOPS:
        if isinstance(mixer, Attention):
            return _attention(journey, mixer, stop)
        return _recurrence(journey, mixer, stop)
    walk = journey.walk
    token = journey.tokens[journey.position]
    word = quoted_token(token.piece)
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
            return _norm(journey)
        case "residual":
            block = "Attention" if isinstance(mixer, Attention) else "The mixer"
            return (
                f"{block}'s result is added{_addition(spec)} to the token's vector, and does not "
                "replace it. That running sum is called the residual stream."
            )
        case "feed-forward":
            return _feed_forward(journey)
        case "further layers":
            later = len(spec.layers) - journey.layer - 1
            verb = "follows" if later == 1 else "follow"
            kinds = {type(layer.mixer) for layer in spec.layers}
            how = "built alike but with other weights" if len(kinds) == 1 else "of either kind"
            return (
                f"{plural(later, 'more layer')} {verb}, {how}. This is the stream after the last."
            )
        case "logits":
            cap = ", then softly capped" if spec.logit_cap else ""
            scaled = f", times {spec.logit_scale:.3g}" if spec.logit_scale != 1 else ""
            return (
                "After a final norm, the vector is multiplied with one row for each token of the "
                f"vocabulary{scaled}{cap}. Those scores are the logits."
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
