"""The model in a folder, if it has an encoder."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.config_json import code_notices
from glasschat.weights.architecture.families import FAMILIES, WRAPPERS
from glasschat.weights.assembly import assemble
from glasschat.weights.contents import Contents, Weights
from glasschat.weights.encoders import bert
from glasschat.weights.encoders.spec import IN_ENCODER, EncoderDecoderSpec, EncoderSpec
from glasschat.weights.encoders.t5 import describe_t5, t5_naming
from glasschat.weights.formats.stored import check_all_read, read_stored, weight_paths
from glasschat.weights.tensors import Tensor

DESCRIBERS: dict[str, Callable[[Config], EncoderSpec | EncoderDecoderSpec]] = {
    **dict.fromkeys(bert.FAMILIES, bert.describe_bert),
    "t5": describe_t5,
}
# Stored, but of no effect: heads for other tasks, and second names of tied tensors.
IDLE_IN_BERT = re.compile(
    r"(pooler|cls|lm_head)\..*|vocab_(transform|layer_norm|projector)\..*|.*\.token_type_ids"
)
IDLE_IN_T5 = re.compile(r"(en|de)coder\.embed_tokens\..*|.*\.EncDecAttention\.relative_attention.*")


def has_encoder(config: Config) -> bool:
    """An unknown model is refused, with the types of all three kinds."""
    decoders = dict.fromkeys([*FAMILIES, *WRAPPERS], False)
    return config.choice("model_type", decoders | dict.fromkeys(DESCRIBERS, True))


def describe_with_encoder(config: Config) -> EncoderSpec | EncoderDecoderSpec:
    config.require("quantization_config", None)
    return config.choice("model_type", DESCRIBERS)(config)


def read_with_encoder(folder: Path, config: Config) -> Weights:
    files = weight_paths(folder)
    spec = describe_with_encoder(config)
    if isinstance(spec, EncoderSpec):
        naming = bert.bert_naming(spec)
        tensors = _assembled(
            Contents(spec, naming, read_stored(files, naming), files), IDLE_IN_BERT
        )
    else:
        tensors = _both_halves(spec, files)
    return Weights(spec, tensors, files, notices=code_notices(config))


def _both_halves(spec: EncoderDecoderSpec, files: tuple[Path, ...]) -> dict[str, Tensor]:
    stored = read_stored(files, t5_naming(spec.decoder))
    encoder, decoder = (
        _assembled(Contents(half, t5_naming(half), _without(stored, others), files), IDLE_IN_T5)
        for half, others in (
            (spec.encoder, ("decoder.", "lm_head.")),
            (spec.decoder, ("encoder.",)),
        )
    )
    return decoder | {IN_ENCODER + name: tensor for name, tensor in encoder.items()}


def _without(stored: Mapping[str, Tensor], starts: tuple[str, ...]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in stored.items() if not name.startswith(starts)}


def _assembled(contents: Contents, idle: re.Pattern[str]) -> dict[str, Tensor]:
    tensors = assemble(contents)
    check_all_read(contents, filter(idle.fullmatch, contents.stored))
    return tensors
