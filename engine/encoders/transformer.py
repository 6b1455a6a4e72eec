"""Both kinds, written once. In an encoder, `ops.attend` sees the tokens on either side."""

from typing import Protocol

from glasschat.engine.model.decoder import block, read_out
from glasschat.engine.model.feed_forward import feed_forward
from glasschat.engine.model.mixers import mix
from glasschat.engine.model.operations import Operations
from glasschat.weights.encoders.spec import Classifier, CrossDecoderSpec, EncoderSpec


class CrossOperations[T](Operations[T], Protocol):
    def attend_to_source(self, queries: T, layer: int) -> T:
        """As `attend`, over all the keys and values that `remember_source` made."""


def encode[T](ops: Operations[T], spec: EncoderSpec, x: T) -> T:
    """From the tokens' embeddings, [token, width], to what each means among all the others."""
    return _t5_encoder(ops, spec, x) if spec.input_norms else _bert(ops, spec, x)


def _bert[T](ops: Operations[T], spec: EncoderSpec, x: T) -> T:
    """As in the first transformer, each norm comes after an addition."""
    x = ops.norm(x, "embedding_norm")
    for n in range(len(spec.layers)):
        x = ops.norm(ops.add(x, mix(ops, spec, n, x)), f"{n}.attention_out_norm")
        x = ops.norm(ops.add(x, feed_forward(ops, spec, n, x)), f"{n}.mlp_out_norm")
        x = ops.tap(x, f"{n}.residual")
    return x


def _t5_encoder[T](ops: Operations[T], spec: EncoderSpec, x: T) -> T:
    for n in range(len(spec.layers)):
        x = ops.tap(block(ops, spec, n, x), f"{n}.residual")
    return ops.norm(x, "final_norm")


def predict[T](ops: Operations[T], spec: EncoderSpec, x: T) -> T:
    """From encoded tokens to logits: of the labels, or of the tokens that masks may hide."""
    x = ops.linear(x, "head_in")
    if isinstance(spec.head, Classifier):
        x = ops.activate(x, "relu") if spec.head.rectified else ops.soft_cap(x, 1)  # tanh
        return ops.linear(x, "head")  # [token, label]
    x = ops.norm(ops.activate(x, spec.activation), "head_norm")
    return ops.add(ops.linear(x, "head"), ops.parameter("head_bias"))  # [token, vocabulary]


def remember_source[T](ops: Operations[T], spec: CrossDecoderSpec, encoded: T) -> T:
    """Each of the decoder's layers makes its own keys and values from the encoded text, once."""
    for n, mixer in spec.attention_layers.items():
        keys, values = ops.split(ops.linear(encoded, f"{n}.cross_kv"), [mixer.kv_width] * 2)
        ops.remember(keys, values, n)
    return encoded


def decode[T](ops: CrossOperations[T], spec: CrossDecoderSpec, x: T) -> T:
    """Each token gathers from the reply so far, then from the source, and is then worked on."""
    for n in range(len(spec.layers)):
        x = ops.add(x, mix(ops, spec, n, ops.norm(x, f"{n}.attention_norm")))
        queries = ops.linear(ops.norm(x, f"{n}.cross_norm"), f"{n}.cross_query")
        x = ops.add(x, ops.linear(ops.attend_to_source(queries, n), f"{n}.cross_out"))
        x = ops.add(x, feed_forward(ops, spec, n, x))
    return read_out(ops, spec, x)
