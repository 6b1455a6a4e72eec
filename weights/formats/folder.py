"""A checkpoint folder in the Hugging Face layout."""

from pathlib import Path
from typing import Any

from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.describe import describe
from glasschat.weights.architecture.families import FAMILIES
from glasschat.weights.contents import Contents, TextSetup
from glasschat.weights.errors import CheckpointError
from glasschat.weights.files import REPAIR, read_json, read_text
from glasschat.weights.formats.tensor_files import read_tensors
from glasschat.weights.spec import ModelSpec

# In order of preference.
WEIGHT_ENTRIES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
TOKENIZER_FORMS = (("tokenizer.json",), ("vocab.json", "merges.txt"))
OPTIONAL_FILES = (
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)


def weight_files(folder: Path) -> list[str]:
    entry = next((name for name in WEIGHT_ENTRIES if (folder / name).exists()), WEIGHT_ENTRIES[0])
    if not entry.endswith(".json"):
        return [entry]
    shards = read_json(folder / entry).get("weight_map")
    if not isinstance(shards, dict) or not all(
        isinstance(name, str) and name == Path(name).name for name in shards.values()
    ):
        raise CheckpointError(f"{folder / entry} does not list files beside it. {REPAIR}")
    return sorted(set(shards.values()))


def has_tokenizer(folder: Path) -> bool:
    return any(all((folder / name).exists() for name in form) for form in TOKENIZER_FORMS)


def has_weights(folder: Path) -> bool:
    return all((folder / name).exists() for name in weight_files(folder))


def read_spec(folder: Path) -> ModelSpec:
    if not (folder / "config.json").exists() and (folder / "adapter_config.json").exists():
        base = read_json(folder / "adapter_config.json").get("base_model_name_or_path") or "BASE"
        raise CheckpointError(f"{folder} holds an adapter. Use: -m {base} --adapter {folder}")
    return describe(Config(read_json(folder / "config.json")))


def read_folder(folder: Path) -> Contents:
    spec = read_spec(folder)
    naming = FAMILIES[spec.family].naming
    files = tuple(folder / name for name in weight_files(folder))
    stored = {naming.without_prefix(n): t for file in files for n, t in read_tensors(file).items()}
    return Contents(spec, naming, stored, files)


def read_text_setup(folder: Path, model_folder: Path) -> TextSetup:
    """The tokenizer and template in `folder`, with the model's own end tokens and settings."""
    if not has_tokenizer(folder):
        raise CheckpointError(
            f"The checkpoint in {folder} is incomplete: tokenizer.json is missing. "
            "Copy it there, or name a folder or model that has it with --tokenizer."
        )
    settings = read_json(folder / "tokenizer_config.json", optional=True)
    named = read_json(folder / "special_tokens_map.json", optional=True) | settings
    spelled = {name: _spelling(value) for name, value in named.items() if name.endswith("_token")}
    special_tokens = {name: token for name, token in spelled.items() if isinstance(token, str)}
    generation = read_json(model_folder / "generation_config.json", optional=True)
    end_ids: set[int] = set()
    for source in (read_json(model_folder / "config.json", optional=True), generation):
        listed = source.get("eos_token_id")
        end_ids |= {i for i in (listed if isinstance(listed, list) else [listed]) if type(i) is int}
    if (folder / "tokenizer.json").exists():
        tokenizer = read_text(folder / "tokenizer.json")
    else:
        tokenizer = _from_vocab_and_merges(folder, settings, list(special_tokens.values()))
    template = _template(folder, settings)
    return TextSetup(tokenizer, special_tokens, frozenset(end_ids), template, generation)


def _spelling(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _template(folder: Path, settings: dict[str, Any]) -> str | None:
    if (file := folder / "chat_template.jinja").exists():
        return read_text(file)
    template = settings.get("chat_template")
    if isinstance(template, list):
        named = (entry for entry in template if isinstance(entry, dict))
        template = next((e.get("template") for e in named if e.get("name") == "default"), None)
    return template if isinstance(template, str) and template else None


def _from_vocab_and_merges(folder: Path, settings: dict[str, Any], special: list[str]) -> str:
    from glasschat.weights.formats.bpe import byte_level_bpe

    vocab = read_json(folder / "vocab.json")
    lines = read_text(folder / "merges.txt").split("\n")
    merges = [line for line in lines if line.strip() and not line.startswith("#version")]
    added = Config(settings).section("added_tokens_decoder").values
    style = "qwen2" if "Qwen2" in str(settings.get("tokenizer_class")) else "gpt-2"
    try:
        vocab |= {entry["content"]: int(number) for number, entry in added.items()}
        control = {entry["content"]: bool(entry.get("special")) for entry in added.values()}
        control |= {token: True for token in [*special, "<|endoftext|>"] if token in vocab}
        return str(byte_level_bpe(vocab, merges, style, control).to_str())
    except Exception as error:  # the only kind that `tokenizers` raises
        raise CheckpointError(
            f"The vocabulary in {folder} is damaged ({error}). {REPAIR}"
        ) from error
