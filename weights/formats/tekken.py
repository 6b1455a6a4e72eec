"""Mistral's tekken.json: ranked byte strings, after a block of control tokens."""

from base64 import b64decode
from pathlib import Path

from gguf.vocab import bytes_to_unicode

from glasschat.weights.architecture.config import Config
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.files import REPAIR, read_json
from glasschat.weights.formats.bpe import cut_into_bytes, possible_merges
from glasschat.weights.formats.compiled_tokenizer import CompiledTokenizer
from glasschat.weights.formats.tokenizer_spec import TokenizerSpec, bpe_spec

# Files up to version 7 do not list their control tokens.
EARLY_VERSIONS = ("v1", "v2", "v3", "v7")
EARLY_CONTROLS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] "
    "[/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] "
    "[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
MAX_CONTROLS = 1 << 16


def read_tekken(path: Path) -> TokenizerSpec:
    content = Config(read_json(path), path)
    try:
        tokenizer = _build(content)
        CompiledTokenizer(tokenizer.to_str())  # only this finds fault with the pattern
        return tokenizer
    except CheckpointError:
        raise
    except Exception as error:  # the only kind that `tokenizers` raises
        raise CheckpointError(f"{path} is damaged ({error!r:.100}). {REPAIR}") from error


def _controls(content: Config) -> list[str]:
    config = content.section("config")
    if content.get("special_tokens") is None and config.get("version") in EARLY_VERSIONS:
        named = EARLY_CONTROLS.split()
    else:
        named = [entry["token_str"] for entry in content.get("special_tokens")]
    count = config.size("default_num_special_tokens", most=MAX_CONTROLS)
    return named + [f"<SPECIAL_{number}>" for number in range(len(named), count)]


def _build(content: Config) -> TokenizerSpec:
    config = content.section("config")
    controls = _controls(content)
    entries = content.items("vocab", config.size("default_vocab_size") - len(controls))
    spelling = bytes_to_unicode()
    pieces = [b64decode(e["token_bytes"]).decode("latin-1").translate(spelling) for e in entries]
    merges = possible_merges(pieces, set(pieces))  # the result of the lowest rank first
    vocab = {piece: number for number, piece in enumerate(controls + pieces)}
    if len(vocab) != len(controls) + len(pieces):
        raise ValueError("a token is listed twice")
    tokenizer = bpe_spec(vocab, merges, ignore_merges=True)
    cut_into_bytes(tokenizer, [config.get("pattern")])
    tokenizer.match_whole(dict.fromkeys(controls, True))
    return tokenizer
