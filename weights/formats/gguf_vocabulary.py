"""The vocabulary inside a GGUF file, read by llama.cpp's rules."""

from collections.abc import Mapping
from typing import NamedTuple

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.formats.bpe import (
    STYLES,
    byte_level_bpe,
    merge_pairs,
    merged_sentencepiece,
    open_with,
    sentencepiece_bpe,
)
from glasschat.weights.formats.gguf_header import Header, Keys
from glasschat.weights.formats.tokenizer_spec import TokenizerSpec

NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4  # values of tokenizer.ggml.token_type
SENTENCEPIECE_IDS = {"bos_token_id": 1, "eos_token_id": 2}
END_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
# A file names one end token or two; the others that its family stops at go by their spelling.
END_SPELLINGS = """
    <|eot_id|> <|eom_id|> <|im_end|> <|end|> <|endoftext|> <|end_of_text|> <end_of_turn> <eos> </s>
    <EOT> _<EOT> [EOT] [EOS] <end_of_utterance> <｜end▁of▁sentence｜> <turn|> <|tool_response>
    <|return|> <|call|> <|calls|> <|flush|>
    <|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]
    <|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame> <|file_sep|>
"""
PHI3_NAMES = ("phi-3", "phi3")
PHI3_UNSTRIPPED = ("<unk>", "<s>", "<|endoftext|>")
ADVICE = "Name the model that it was made from with --tokenizer."


class Vocabulary(NamedTuple):
    tokenizer: TokenizerSpec
    special_tokens: dict[str, str]  # such as bos_token → "<s>"
    end_ids: frozenset[int]
    control_ids: dict[str, int]
    adds_bos: bool
    notices: tuple[str, ...]


def read_vocabulary(header: Header) -> Vocabulary:
    keys = Keys(header, "tokenizer.ggml.")
    if keys.get("model") not in ("gpt2", "llama", "gemma4"):
        raise keys.unsupported("model", ADVICE)
    style_name = None  # SentencePiece
    if keys.get("model") == "gpt2":
        style_name = str(keys.get("pre") or "default")
        if style_name not in STYLES:
            raise keys.unsupported("pre", ADVICE)
    try:
        return _build(keys, style_name, str(header.fields.get("general.name", "")))
    except Exception as error:  # any key may hold any type
        raise CheckpointError(
            f"The vocabulary in {header.path} is damaged ({error}). {ADVICE}"
        ) from error


def _build(keys: Keys, style_name: str | None, model_name: str) -> Vocabulary:
    tokens = _tokens(keys)
    vocab = {token: number for number, token in enumerate(tokens)}
    if len(vocab) < len(tokens):
        raise ValueError("it lists a token twice")
    kinds = dict(zip(tokens, keys.get("token_type", []), strict=False))
    named = _named_tokens(keys, tokens, SENTENCEPIECE_IDS if keys.get("model") == "llama" else {})
    ends = {tokens[number] for number in keys.get("eos_token_ids", []) if number < len(tokens)}
    ends |= {named[role] for role in END_ROLES if role in named}
    ends |= _ends_by_spelling(vocab, kinds)
    # Gemma 4's converter marks some control tokens as user-defined, so that llama.cpp prints them.
    gemma4 = keys.get("model") == "gemma4"
    added = {
        token: kind != USER_DEFINED or gemma4
        for token, kind in kinds.items()
        if kind in (UNKNOWN, CONTROL, USER_DEFINED)
    }
    added |= dict.fromkeys(sorted(ends), True)

    notices = []
    if style_name:
        tokenizer = byte_level_bpe(vocab, keys.get("merges"), style_name, added)
    elif gemma4:
        merges = merge_pairs(keys.get("merges"))
        tokenizer = merged_sentencepiece(vocab, merges, added, space_first=False)
    else:
        scores = keys.get("scores", [0] * len(tokens))
        tokenizer = sentencepiece_bpe(vocab, scores, added, keys.get("add_space_prefix", True))
    if style_name == "default":
        notices.append(
            "This file does not say how its text is cut into words, so llama.cpp's default is "
            "used. To be sure of the tokens, name the original model with --tokenizer."
        )
    if any(name in model_name.lower() for name in PHI3_NAMES):
        markers = {t: c for t, c in added.items() if t not in PHI3_UNSTRIPPED}
        tokenizer.match_whole(markers, rstrip=True)
    usually_adds_bos = STYLES[style_name].adds_bos if style_name else True
    adds_bos = "bos" in named and bool(keys.get("add_bos_token", usually_adds_bos))
    if adds_bos:
        open_with(tokenizer, named["bos"])
    special = {f"{r}_token": named[r] for r in ("bos", "eos", "eot", "eom") if r in named}
    end_ids = frozenset(vocab[token] for token in ends)
    control_ids = {token: vocab[token] for token, is_control in added.items() if is_control}
    return Vocabulary(tokenizer, special, end_ids, control_ids, adds_bos, tuple(notices))


def _tokens(keys: Keys) -> list[str]:
    tokens = [token or f"[EMPTY_{number}]" for number, token in enumerate(keys.get("tokens"))]
    # Converters make up tokens for the rows that pad the embedding. Those are never sampled.
    while tokens[-1] == f"[PAD{len(tokens) - 1}]":
        tokens.pop()
    return tokens


def _named_tokens(keys: Keys, tokens: list[str], defaults: Mapping[str, int]) -> dict[str, str]:
    named = {}
    for role in ("bos", *END_ROLES):
        key = f"{role}_token_id"
        for number in (defaults.get(key), keys.get(key)):
            if number is not None and 0 <= number < len(tokens):
                named[role] = tokens[number]
    return named


def _ends_by_spelling(vocab: Mapping[str, int], kinds: Mapping[str, int]) -> set[str]:
    ends = {token for token in END_SPELLINGS.split() if token in vocab}
    if ends & {"<|call|>", "<|calls|>"} and ends & {"<|return|>", "<|flush|>"}:
        ends.discard("<|end|>")  # there it ends one part of a reply
    if kinds.get("<s>") in (NORMAL, USER_DEFINED) and kinds.get("</s>") != CONTROL:
        ends.discard("</s>")  # in Qwen's and Gemma's vocabularies these two are HTML
    return ends
