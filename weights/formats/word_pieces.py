"""BERT's tokenizer: whole words where it knows them, and pieces marked `##` where it does not."""

from pathlib import Path

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.files import REPAIR, read_text
from glasschat.weights.formats.tokenizer_config import TOKENS_OF_CLASS, TokenizerConfig
from glasschat.weights.formats.tokenizer_spec import STAGES, Step, TokenizerSpec

WORD_PIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer")
INSIDE_WORD = "##"


def bert_normalizer(config: TokenizerConfig) -> Step:
    strips_accents = config.get("strip_accents")  # unset, it follows the letter case
    return {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": bool(config.get("tokenize_chinese_chars", True)),
        "strip_accents": None if strips_accents is None else bool(strips_accents),
        "lowercase": bool(config.get("do_lower_case", True)),
    }


def read_word_pieces(file: Path, config: TokenizerConfig) -> TokenizerSpec:
    """A token a line, whose number is its id."""
    lines = read_text(file).rstrip("\r\n").split("\n")
    vocab = {line.removesuffix("\r"): number for number, line in enumerate(lines)}
    names = TOKENS_OF_CLASS["BertTokenizer"] | config.spellings()
    for role in ("unk_token", "cls_token", "sep_token"):
        if names[role] not in vocab:
            raise CheckpointError(f"{file} is damaged (it has no {names[role]!r:.40}). {REPAIR}")
    model = {
        "type": "WordPiece",
        "unk_token": names["unk_token"],
        "continuing_subword_prefix": INSIDE_WORD,
        "max_input_chars_per_word": 100,
        "vocab": vocab,
    }
    tokenizer = TokenizerSpec({"version": "1.0", **dict.fromkeys(STAGES), "model": model})
    tokenizer["normalizer"] = bert_normalizer(config)
    tokenizer["pre_tokenizer"] = {"type": "BertPreTokenizer"}
    tokenizer["decoder"] = {"type": "WordPiece", "prefix": INSIDE_WORD, "cleanup": True}
    tokenizer.match_whole({name: True for name in names.values() if name in vocab})
    return tokenizer
