"""The three kinds of transformer, and what to say when one is asked for another's work."""

from collections.abc import Collection

from glasschat.weights.common.errors import UsageError
from glasschat.weights.encoders.spec import Classifier, EncoderSpec
from glasschat.weights.spec import Kind, ModelSpec

ANY_KIND: tuple[Kind, ...] = ("decoder", "encoder-decoder", "encoder")
DECODERS: tuple[Kind, ...] = ("decoder",)
WRITERS: tuple[Kind, ...] = ("decoder", "encoder-decoder")
VIEWS = "`inspect` with attention, drift, neighbours, map or model"


def unsuited(name: str, spec: ModelSpec) -> UsageError:
    if isinstance(spec, EncoderSpec):
        command = "classify" if isinstance(spec.head, Classifier) else "fill"
        return UsageError(
            f"{name} is an encoder: it reads a text, and writes none. Use `{command}`, the app, "
            f"or {VIEWS}. In Python, use load_encoder()."
        )
    if spec.kind == "decoder":
        return UsageError(
            f"{name} is a decoder, and this needs a model with an encoder, such as BERT. "
            "Choose one with -m, or use `generate`."
        )
    return UsageError(
        f"{name} is an encoder-decoder, which cannot do this. Use `generate` or the app, "
        f"with no edits, or {VIEWS}."
    )


def check_kind(name: str, spec: ModelSpec, kinds: Collection[Kind]) -> None:
    if spec.kind not in kinds:
        raise unsuited(name, spec)
