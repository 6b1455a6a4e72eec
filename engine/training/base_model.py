"""Opens the model that is to be fine-tuned, or says why it cannot be."""

from functools import partial
from pathlib import Path

import torch

from glasschat.engine.loader import open_files
from glasschat.engine.options import ModelOptions
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.engine.training.memory import check_fits, tuning_bytes
from glasschat.weights import disk_cache
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Reporter
from glasschat.weights.formats.layout import ADAPTER_CONFIG

FOLDER_SUFFIXES = (".safetensors", ".bin")


def open_base(
    model: str, chat_template: Path | None, device: torch.device, report: Reporter
) -> tuple[Checkpoint, Tokenizer]:
    options = ModelOptions(model, chat_template=chat_template)
    checkpoint, tokenizer = open_files(options, report, partial(_check_outline, device=device))
    _check_outline(checkpoint, device)
    if checkpoint.files[0].suffix not in FOLDER_SUFFIXES:
        raise _gguf_refusal(checkpoint)
    if any(file.name == ADAPTER_CONFIG for file in checkpoint.files):
        raise UsageError(
            f"{model} has an adapter, and one adapter cannot go on another. Give --base a whole "
            "model. To train an adapter on, repeat its command with more --steps."
        )
    return checkpoint, tokenizer


def _check_outline(outline: Checkpoint, device: torch.device) -> None:
    """What can be told before a download."""
    if (kind := outline.spec.kind) != "decoder":
        raise UsageError(
            f"{outline.name} is an {kind}, and only a decoder can be fine-tuned, so give --base "
            "a model such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    if any(tensor.block_runs() for tensor in outline.tensors.values()):
        raise _gguf_refusal(outline)
    if device.type == "cpu":
        least = tuning_bytes(outline, rank=1, tokens=1, length=1)
        check_fits(least, f"Fine-tuning {outline.name}", "choose a smaller model")


def _gguf_refusal(checkpoint: Checkpoint) -> UsageError:
    return UsageError(
        f"{checkpoint.name} is a GGUF file, which cannot be fine-tuned. Give "
        "--base the model that it was made from."
    )


def weights_digest(checkpoint: Checkpoint) -> str:
    """From the first row of each matrix. It is the same wherever the files are moved to."""
    matrices = checkpoint.spec.matrix_shapes()
    rows = (checkpoint.tensors[f"{name}.weight"].floats(0, 1).tobytes() for name in matrices)
    return disk_cache.digest(*rows)
