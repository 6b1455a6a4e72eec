"""The descriptions of an encoder, and of a decoder that reads one."""

from dataclasses import dataclass
from typing import ClassVar

from glasschat.weights.layers import Shapes, part
from glasschat.weights.spec import Kind, ModelSpec

IN_ENCODER = "encoder."  # begins the names of its tensors, in a model that has a decoder too


@dataclass(frozen=True)
class RelativePositions:
    """Each head adds a learned number to a score, by how far the key is from the query."""

    buckets: int  # near distances have one each, and far ones share
    max_distance: int


@dataclass(frozen=True)
class MaskHead:
    """Predicts the token that a mask hides."""


@dataclass(frozen=True)
class Classifier:
    labels: tuple[str, ...]
    rectified: bool  # its hidden layer has a ReLU, and not a tanh
    exclusive: bool  # one label holds, so their probabilities add up to one


@dataclass(frozen=True, kw_only=True)
class EncoderSpec(ModelSpec):
    """Every token sees every other. BERT norms after each addition, and T5 before each block."""

    kind: ClassVar[Kind] = "encoder"
    relative: RelativePositions | None = None
    token_types: int = 0
    padding_token: int | None = None  # RoBERTa numbers its positions from after this id
    head: MaskHead | Classifier | None = None  # None where a decoder reads the result

    def tensor_shapes(self) -> Shapes:
        shapes = super().tensor_shapes()
        del shapes["head.weight"]
        if self.relative:
            return shapes | part("position_bias", self.relative.buckets, self.heads)
        del shapes["final_norm.weight"], shapes["final_norm.bias"]
        if self.padding_token is not None:
            shapes |= part("positions", self.padding_token + 1 + self.max_context, self.width)
        if self.token_types:
            shapes |= part("token_types", self.token_types, self.width)
        return shapes | self._norm("embedding_norm") | self._head_shapes()

    def _head_shapes(self) -> Shapes:
        shapes = part("head_in", self.width, self.width, bias=True)
        if isinstance(self.head, Classifier):
            return shapes | part("head", len(self.head.labels), self.width, bias=True)
        shapes |= self._norm("head_norm") | part("head_bias", self.vocab_size)
        return shapes | part("head", self.vocab_size, self.width)


@dataclass(frozen=True, kw_only=True)
class CrossDecoderSpec(ModelSpec):
    """Each layer also attends to the source: the text that the encoder has read."""

    kind: ClassVar[Kind] = "encoder-decoder"
    relative: RelativePositions
    start_token: int  # the first that it reads

    def tensor_shapes(self) -> Shapes:
        shapes = super().tensor_shapes() | part("position_bias", self.relative.buckets, self.heads)
        for n, mixer in self.attention_layers.items():
            shapes |= self._norm(f"{n}.cross_norm")
            shapes |= part(f"{n}.cross_query", mixer.query_width, self.width)
            shapes |= part(f"{n}.cross_kv", 2 * mixer.kv_width, self.width)
            shapes |= part(f"{n}.cross_out", self.width, mixer.query_width)
        return shapes


@dataclass(frozen=True, kw_only=True)
class EncoderDecoderSpec(ModelSpec):
    """Its own fields are the decoder's. Its context holds a source and a reply."""

    kind: ClassVar[Kind] = "encoder-decoder"
    encoder: EncoderSpec
    decoder: CrossDecoderSpec

    def tensor_shapes(self) -> Shapes:
        own = self.encoder.tensor_shapes()
        del own["embedding.weight"]  # the two share it
        return self.decoder.tensor_shapes() | {IN_ENCODER + name: s for name, s in own.items()}
