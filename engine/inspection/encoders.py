"""Looking inside a model with an encoder: its three kinds of attention, and a word in context."""

from collections.abc import Iterable

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.encoders.api import EncoderModel
from glasschat.engine.encoders.encoder import EncoderRunner
from glasschat.engine.encoders.passes import cross_tap
from glasschat.engine.encoders.results import ATTENTION_KINDS, AttentionKind, AttentionMap
from glasschat.engine.encoders.runner import CrossRunner
from glasschat.engine.inspection.attention import layers_to_map, softmax
from glasschat.engine.kinds import check_kind, unsuited
from glasschat.engine.parts import named_head
from glasschat.engine.text.prompts import AnyPrompt
from glasschat.weights.common.errors import UsageError
from glasschat.weights.tensors import Floats

type AnyModel = Model | EncoderModel
LONGEST_REPLY = 128  # tokens, of one that is written only to be looked at


def encoder_of(model: AnyModel) -> EncoderRunner:
    if isinstance(model.runner, EncoderRunner):
        return model.runner
    if isinstance(model.runner, CrossRunner):
        return model.runner.encoder
    raise unsuited(model.info.name, model.checkpoint.spec)


def usual_kind(model: AnyModel) -> AttentionKind:
    return "cross" if model.info.kind == "encoder-decoder" else model.info.kind


def ids_to_inspect(model: AnyModel, prompt: AnyPrompt, kind: AttentionKind) -> list[int]:
    """For a decoder's attention they end with a reply: the prompt's own, or the likeliest."""
    if isinstance(model, EncoderModel):
        if not isinstance(prompt, str):
            raise UsageError("An encoder reads one text, and no chat. Give it plain text.")
        return model.document(prompt)
    check_kind(model.info.name, model.checkpoint.spec, ["encoder-decoder"])
    ids = model.prompt_ids(model.text_ids(prompt))
    if kind == "encoder" or model.prompter.first_scored(ids) < len(ids):
        return ids
    reply = model.generate(ids, temperature=0, max_tokens=LONGEST_REPLY)
    return ids + [step.id for step in reply]


def attention_of(
    model: AnyModel, ids: list[int], kind: AttentionKind, layer: int | None, head: int | None
) -> AttentionMap:
    """None stands for the mean."""
    encoder = encoder_of(model)
    runner = model.runner
    length = runner.source_length(ids) if isinstance(runner, CrossRunner) else len(ids)
    source = ids[:length]
    reply = ids[length:]
    pieces = {token: model.tokenizer.piece(token) for token in ids}
    if kind == "encoder":
        taps = [f"{n}.scores" for n in layers_to_map(encoder.spec, layer, head)]
        scores = encoder.run(source, frozenset(taps))
        weights = _mean(map(scores.pop, taps), head)
        return AttentionMap(kind, source, source, weights, pieces, (), _markers(model, source))
    if not isinstance(runner, CrossRunner):
        raise UsageError(f"{model.info.name} has no decoder, so its only kind is encoder.")
    # An end token is written, but never read.
    queries = reply[:-1] if reply[-1] in model.tokenizer.end_ids else reply
    keys = source if kind == "cross" else queries
    layers = layers_to_map(runner.checkpoint.spec, layer, head)
    taps = [cross_tap(n) if kind == "cross" else f"{n}.scores" for n in layers]
    weights = np.zeros((len(queries), len(keys)), np.float32)
    for span, scores in runner.scores(source + queries, frozenset(taps)):
        seen = len(keys) if kind == "cross" else span.end
        weights[span.position : span.end, :seen] = _mean(
            (scores[t][..., :seen] for t in taps), head
        )
    return AttentionMap(kind, queries, keys, weights, pieces, reply[1:], _markers(model, keys))


def attention_map(
    model: AnyModel,
    prompt: AnyPrompt,
    kind: AttentionKind | None = None,
    head: str | int | None = None,
) -> AttentionMap:
    """`head` is `9.6`, a layer alone, or None for the mean of all."""
    kind = kind or usual_kind(model)
    if kind not in ATTENTION_KINDS:
        raise UsageError(f"kind must be one of {', '.join(ATTENTION_KINDS)}, not {kind!r:.40}.")
    return attention_of(model, ids_to_inspect(model, prompt, kind), kind, *named_head(head))


def _markers(model: AnyModel, ids: list[int]) -> frozenset[int]:
    return frozenset(n for n, token in enumerate(ids) if token in model.tokenizer.control_ids)


def _mean(layers: Iterable[Floats], head: int | None) -> Floats:
    """From each layer's scores, [query, head, key], to weights, [query, key]."""
    maps = []
    for scores in layers:
        chosen = scores if head is None else scores[:, head : head + 1]
        maps.append(softmax(chosen).mean(1))
    return np.asarray(np.mean(maps, 0), np.float32)


def path_of_word(model: AnyModel, sentence: str, word_end: int) -> tuple[list[int], list[Floats]]:
    """The ids up to the word's last, and that token's vector before and after each layer."""
    encoder = encoder_of(model)
    tokenizer = model.tokenizer
    encoder.refuse_far_too_long(sentence, tokenizer)
    ids = encoder.checked(tokenizer.document(sentence))
    length = len(tokenizer.opening) + len(tokenizer.encode(sentence[:word_end]))
    taps = [f"{n}.residual" for n in range(len(encoder.spec.layers))]
    result = encoder.run(ids, frozenset(taps))
    rows = encoder.embed(ids), *(result[tap] for tap in taps)
    return ids[:length], [values[length - 1 : length] for values in rows]
