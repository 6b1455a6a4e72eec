"""The files of a checkpoint folder in the Hugging Face layout."""

from collections.abc import Collection, Sequence
from pathlib import Path

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.files import REPAIR, read_json

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
# Each in order of preference.
WEIGHT_ENTRIES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
VOCABULARY_FORMS = (
    ("tokenizer.json",),
    ("vocab.json", "merges.txt"),
    ("tekken.json",),
    ("tokenizer.model",),
    ("vocab.txt",),
)
TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")
OPTIONAL_FILES = (
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    *TEMPLATE_FILES,
)
# The parts of a model that take in images and sound. Text never passes through them.
MEDIA_MODULES = (
    "vision_tower.",
    "visual.",
    "vision_embedder.",
    "embed_vision.",
    "multi_modal_projector.",
    "audio_tower.",
    "embed_audio.",
)
# Forms that are not read, by the end of a file's name.
OTHER_WEIGHTS = (".onnx", ".h5", ".msgpack", ".pth", ".pt", ".npz", "consolidated.safetensors")
OTHER_VOCABULARIES = (".tiktoken", "spiece.model", "sentencepiece.bpe.model")
TRAINER_STATE = ("optimizer", "scheduler", "scaler", "rng_state")  # these are not weights


def names_in(folder: Path) -> set[str]:
    """Links that lead nowhere are left out."""
    try:
        return {path.name for path in folder.iterdir() if path.exists()}
    except OSError as error:
        raise CheckpointError(f"Cannot read {folder}: {error.strerror}. Check the path.") from error


def first_present(folder: Path, names: Sequence[str]) -> str:
    return next((name for name in names if (folder / name).exists()), names[0])


def vocabulary_files(names: Collection[str]) -> tuple[str, ...]:
    return next((form for form in VOCABULARY_FORMS if all(name in names for name in form)), ())


def has_weights(names: Collection[str]) -> bool:
    return any(entry in names for entry in WEIGHT_ENTRIES)


def is_adapter(names: Collection[str]) -> bool:
    return ADAPTER_CONFIG in names and not has_weights(names)


def weight_files(folder: Path) -> list[str]:
    entry = first_present(folder, WEIGHT_ENTRIES)
    if not entry.endswith(".json"):
        return [entry]
    shards = read_json(folder / entry).get("weight_map")
    if (
        not shards
        or not isinstance(shards, dict)
        or not all(isinstance(name, str) and name == Path(name).name for name in shards.values())
    ):
        raise CheckpointError(f"{folder / entry} does not list files beside it. {REPAIR}")
    return sorted(set(shards.values()))


def check_weights_form(place: str | Path, names: Collection[str]) -> None:
    """Where there are no weights to read: say so if there are some in another form."""
    for name in sorted(names):
        if name.endswith(OTHER_WEIGHTS) and not name.startswith(TRAINER_STATE):
            raise CheckpointError(
                f"{place} has its weights as {name}, which is not supported. "
                f"Use a copy that has {WEIGHT_ENTRIES[0]}, or a GGUF file."
            )


def no_vocabulary(place: str | Path, names: Collection[str]) -> CheckpointError:
    advice = "name a folder or model that has tokenizer.json with --tokenizer."
    for name in sorted(names):
        if name.endswith(OTHER_VOCABULARIES):
            return CheckpointError(
                f"{place} has its tokenizer as {name}, which is not supported. Instead, {advice}"
            )
    return CheckpointError(f"{place} has no tokenizer. Copy its files there, or {advice}")
