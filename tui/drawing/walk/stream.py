"""The stops along the residual stream: what a layer does around attention, and the later layers."""

from rich.text import Text

from glasschat.engine.inspection.results import mixer_name
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.graphs import column_chart, signed_column_chart
from glasschat.tui.drawing.internals.experts import choice_list
from glasschat.tui.drawing.walk.journey import Journey, Lesson
from glasschat.tui.drawing.walk.vectors import with_vectors
from glasschat.tui.text import plural
from glasschat.weights.layers import Attention
from glasschat.weights.spec import ModelSpec

ACTIVATIONS = {
    "silu": "SiLU",
    "gelu": "GELU",
    "gelu_tanh": "GELU",
    "quick_gelu": "GELU",
    "relu": "ReLU",
}


def norm(journey: Journey) -> Lesson:
    spec = journey.spec
    if not spec.input_norms:
        words = (
            "Most models bring a vector to a standard size before they work on it, which is "
            "called a norm. This model has no norm here. It norms what each block gives back."
        )
        return with_vectors(words, journey, {"entering": f"into layer {journey.layer}"})
    how = f"divides each by their typical size, here {journey.walk.vectors['entering'].rms:.3g}"
    if spec.norm == "layer":
        how = "takes off their average and divides by their spread"
    words = (
        "Numbers that grow or shrink from layer to layer are hard to learn with. So, like a "
        f"volume control, a norm {how}. It then multiplies each by a learned number of its own."
    )
    titles = {"entering": f"into layer {journey.layer}", "normed": "after the norm"}
    return with_vectors(words, journey, titles)


def _before_adding(spec: ModelSpec) -> str:
    steps = ["normed"] if spec.output_norms else []
    if spec.residual_scale != 1:
        steps.append(f"multiplied by {spec.residual_scale:.3g}")
    return f"{', '.join(steps)} and " if steps else ""


def residual(journey: Journey) -> Lesson:
    mixer = journey.mixer
    gathered = "What the layer gathered goes"
    if isinstance(mixer, Attention):
        gathered = f"What all {plural(mixer.heads, 'head')} gathered goes"
    words = (
        f"{gathered} through one more learned table. The result is {_before_adding(journey.spec)}"
        "added to the token's vector, and does not replace it. That running sum, which every "
        f"block adds to, is the residual stream.{journey.edit_note('attention', 'the result')}"
    )
    titles = {
        "entering": "the stream",
        "attention": f"+ the result of {mixer_name(mixer)}",
        "attended": "= the stream now",
    }
    return with_vectors(words, journey, titles, alike=True)


def feed_forward(journey: Journey) -> Lesson:
    spec = journey.spec
    layer = spec.layers[journey.layer]
    added = f"{_before_adding(spec)}added to the stream"
    words = "Now the token is worked on by itself. "
    if spec.parallel_block:
        words = "Beside attention, from the same input, the token is worked on by itself. "
    if layer.experts:
        shared = ", with that of a block that every token uses" if layer.dense else ""
        words += (
            f"A router picks {layer.experts.chosen} of {layer.experts.count} small feed-forwards, "
            f"the experts: {choice_list(journey.walk.experts)}. Their results are blended{shared}, "
            f"then {added}."
        )
    elif layer.dense:
        bend = ACTIVATIONS[spec.activation]
        role = "A gate" if layer.dense.gated else "A bend"
        words += (
            f"Its vector is widened to {layer.dense.width:,} numbers, the neurons. {role} called "
            f"{bend} lets some through and damps the rest. They are narrowed again, then {added}."
        )
    if spec.layer_embedding_width:
        words += " So is this layer's own embedding of the token."
    if spec.scaled_layers:
        words += " A learned number then scales the stream."
    words += journey.edit_note("mlp", "the result") + journey.edit_note("residual", "the stream")
    neurons = "the shared block's neurons" if layer.experts else "the neurons"
    titles = {"neurons": neurons, "mlp": "the result"}
    return with_vectors(words, journey, titles)


def further_layers(journey: Journey) -> Lesson:
    spec = journey.spec
    later = len(spec.layers) - journey.layer - 1
    kinds = {type(layer.mixer) for layer in spec.layers}
    how = "each with learned numbers of its own" if len(kinds) == 1 else "not all with attention"
    words = "That was the last layer."
    if later:
        words = f"That was one layer. The stream goes through {later} more, {how}."
    words += (
        f" Bit by bit, they turn the vector of {journey.word} into one that tells what comes next."
    )
    likeness = journey.walk.likeness

    def picture(canvas: Canvas) -> list[Text]:
        title = canvas.titled(
            "How like its final form the stream is,", "from 0 (unrelated) to 1 (alike)"
        )
        chart = canvas.without([title])
        if min(likeness) < 0:
            return [title, *signed_column_chart(likeness, "layer", chart)]
        return [title, *column_chart(likeness, {0: "0", 1: "1"}, "layer", chart)]

    return Lesson(words, picture)
