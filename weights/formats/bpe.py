"""Building a tokenizer from a bare vocabulary, for checkpoints that have no tokenizer.json."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

_SUFFIXES = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _pattern(words: str, digits: int, after_symbols: str = r"\r\n") -> str:
    symbols = rf" ?[^\s\p{{L}}\p{{N}}]+[{after_symbols}]*"
    return rf"{words}|\p{{N}}{{1,{digits}}}|{symbols}|\s*[\r\n]+|\s+(?!\S)|\s+"


def _cased_words(ending: str) -> str:
    return f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"


class Style(NamedTuple):
    """How text is cut up before merging."""

    pattern: str | None = None  # None: GPT-2's
    single_digits: bool = False
    composed: bool = False  # Unicode NFC first
    whole_words: bool = False  # a word in the vocabulary is taken without merging


_WORDS = rf"{_SUFFIXES}|{_LEAD}\p{{L}}+"
# By the names that GGUF files use.
STYLES = {
    "gpt-2": Style(),
    "olmo": Style(composed=True),
    "smollm": Style(single_digits=True),
    "llama-bpe": Style(_pattern(_WORDS, 3), whole_words=True),
    "smaug-bpe": Style(_pattern(_WORDS, 3), whole_words=True),
    "qwen2": Style(_pattern(_WORDS, 1), composed=True),
    "deepseek-r1-qwen": Style(_pattern(_WORDS, 1), composed=True),
    "tekken": Style(_pattern(_cased_words(""), 1, r"\r\n/"), whole_words=True),
    "gpt-4o": Style(_pattern(_cased_words(f"{_SUFFIXES}?"), 3, r"\r\n/")),
}


def _add_tokens(tokenizer: Tokenizer, added: Mapping[str, bool]) -> Tokenizer:
    """`added` maps each token that is matched whole to whether it is a control token."""
    tokenizer.add_tokens([AddedToken(t, special=s, normalized=False) for t, s in added.items()])
    return tokenizer


def byte_level_bpe(
    vocab: dict[str, int], merges: Sequence[str], style_name: str, added: Mapping[str, bool]
) -> Tokenizer:
    style = STYLES[style_name]
    pairs = [(left, right) for left, right in (merge.split(" ") for merge in merges)]
    tokenizer = Tokenizer(models.BPE(vocab, pairs, ignore_merges=style.whole_words))
    steps: list[pre_tokenizers.PreTokenizer] = []
    if style.single_digits:
        steps.append(pre_tokenizers.Digits(individual_digits=True))
    if style.pattern:
        steps.append(pre_tokenizers.Split(Regex(style.pattern), "isolated"))
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not style.pattern))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    if style.composed:
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.decoder = decoders.ByteLevel()
    return _add_tokens(tokenizer, added)


def sentencepiece_bpe(
    vocab: dict[str, int], scores: Sequence[float], added: Mapping[str, bool], space_first: bool
) -> Tokenizer:
    """SentencePiece keeps no merges: any two pieces may join, the best-scored result first."""
    by_score = sorted(
        (piece for piece in vocab if piece not in added), key=lambda p: -scores[vocab[p]]
    )
    halves = ((piece[:cut], piece[cut:]) for piece in by_score for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in halves if left in vocab and right in vocab]
    tokenizer = Tokenizer(models.BPE(vocab, merges, byte_fallback=True))
    prepend = [normalizers.Prepend("▁")] if space_first else []
    tokenizer.normalizer = normalizers.Sequence([*prepend, normalizers.Replace(" ", "▁")])
    strip = [decoders.Strip(" ", 1, 0)] if space_first else []
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    )
    return _add_tokens(tokenizer, added)
