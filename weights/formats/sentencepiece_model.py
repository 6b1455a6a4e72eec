"""A SentencePiece tokenizer.model, rebuilt in `tokenizers` and checked against its own library."""

import re
from base64 import b64encode
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.files import REPAIR
from glasschat.weights.formats import tokenizer_spec as steps
from glasschat.weights.formats.bpe import possible_merges
from glasschat.weights.formats.compiled_tokenizer import CompiledTokenizer
from glasschat.weights.formats.tokenizer_spec import TokenizerSpec, bpe_spec

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # the kinds of piece
TIKTOKEN_LINE = re.compile(rb"[A-Za-z0-9+/=]+ 0\r?\n")
ADVICE = "Name a folder or model that has its tokenizer.json with --tokenizer."
GRAPHEME_BREAK = "\U000e0001"  # withdrawn from use by Unicode
PROBES = (
    "The quick brown fox's 1,234.50 jumps... over\nthe lazy dog.\r\n\r\n",
    "def f(x):\n\tif x:\n" + " " * 37 + "return  {'a':   [1]}  ",
    "naïve cafe\u0301 Привет 猫が好き ﬁn ① 🙂\u200d\u00a0end",
)


def read_sentencepiece(
    path: Path, *, space_after_controls: bool, space_first: bool
) -> TokenizerSpec:
    proto = _parse(path)
    _check_supported(path, proto)
    tokenizer = _build(proto, space_after_controls)
    _compare(path, proto, tokenizer)
    if not space_first:
        proto.normalizer_spec.add_dummy_prefix = False
        return _build(proto, space_after_controls)
    return tokenizer


def _parse(path: Path) -> Any:
    content = path.read_bytes()
    if TIKTOKEN_LINE.match(content):
        raise CheckpointError(f"{path} is in tiktoken's format, which is not supported. {ADVICE}")
    try:
        SentencePieceProcessor(model_proto=content).encode("a")
        return sentencepiece_model_pb2.ModelProto.FromString(content)  # type: ignore[attr-defined]
    except (RuntimeError, ValueError) as error:
        raise CheckpointError(f"{path} is not a SentencePiece model. {REPAIR}") from error


def _check_supported(path: Path, proto: Any) -> None:
    training = proto.trainer_spec
    rules = proto.normalizer_spec
    model_type = training.ModelType.Name(training.model_type)
    has_other_rules = rules.precompiled_charsmap and "nfkc" not in rules.name
    features = {
        # Unigram's ties fall one way in float32 and another in float64.
        f"model_type {model_type}": model_type != "BPE",
        "treat_whitespace_as_suffix": training.treat_whitespace_as_suffix,
        "escape_whitespaces off": not rules.escape_whitespaces,
        f"the normalizer {rules.name!r:.40}": has_other_rules,
        "unused pieces": any(piece.type == UNUSED for piece in proto.pieces),
    }
    for feature, present in features.items():
        if present:
            raise CheckpointError(f"{path} has {feature}, which is not supported. {ADVICE}")


def _pieces(proto: Any, *kinds: int) -> list[str]:
    return [piece.piece for piece in proto.pieces if piece.type in kinds]


def _merges(proto: Any) -> list[tuple[str, str]]:
    """Any two pieces may join, the best-scored result first."""
    scores = {piece.piece: piece.score for piece in proto.pieces if piece.type == NORMAL}
    merges = possible_merges(scores, scores)
    # Among equals, as runs of spaces are, the leftmost joins first. It is the one that has grown.
    return sorted(merges, key=lambda pair: (-scores[pair[0] + pair[1]], -len(pair[0])))


def _build(proto: Any, space_after_controls: bool) -> TokenizerSpec:
    whole = sorted(_pieces(proto, USER_DEFINED), key=len, reverse=True)
    tokenizer = bpe_spec(
        {piece.piece: number for number, piece in enumerate(proto.pieces)},
        _merges(proto),
        unk_token=_pieces(proto, UNKNOWN)[0],
        fuse_unk=True,
        byte_fallback=proto.trainer_spec.byte_fallback,
        ignore_merges=bool(whole),  # so that a piece which stands alone is looked up
    )
    cleaning = _cleaning(proto.normalizer_spec)
    cutting: list[steps.Step] = []
    if proto.normalizer_spec.add_dummy_prefix:
        if space_after_controls:
            cleaning.append(steps.prepend("▁"))
        else:
            cutting.append(steps.metaspace("first"))
    if whole:
        cutting.append(steps.isolate(_any_of(whole)))
        # Text that spells a control token or a byte must not be looked up as one.
        reserved = _any_of(_pieces(proto, UNKNOWN, CONTROL, BYTE))
        cutting.append(steps.isolate(rf"\A(?=(?:{reserved})\z)."))
    tokenizer["normalizer"] = steps.normalizers(*cleaning)
    tokenizer["pre_tokenizer"] = steps.pre_tokenizers(*cutting)
    tokenizer["decoder"] = steps.sentencepiece_decoder(
        space_first=proto.normalizer_spec.add_dummy_prefix
    )
    controls = _pieces(proto, UNKNOWN, CONTROL)
    tokenizer.match_whole(dict.fromkeys(controls, True))
    return tokenizer


def _any_of(pieces: list[str]) -> str:
    return "|".join(map(re.escape, pieces))


def _cleaning(rules: Any) -> list[steps.Step]:
    cleaning = []
    if rules.precompiled_charsmap:
        table = b64encode(rules.precompiled_charsmap).decode()
        # `Precompiled` drops the rest of a grapheme, so it is given one character at a time.
        cleaning += [
            steps.replace_pattern(r"(?<=[\s\S])(?=[\s\S])", GRAPHEME_BREAK),
            {"type": "Precompiled", "precompiled_charsmap": table},
            steps.replace_text(GRAPHEME_BREAK, ""),
            steps.nfc(),
        ]
    if rules.remove_extra_whitespaces:
        cleaning.append(steps.replace_pattern(r"\A +|[ ▁]+\z|(?<= ) +", ""))
    cleaning.append(steps.replace_text(" ", "▁"))
    return cleaning


def _compare(path: Path, proto: Any, tokenizer: TokenizerSpec) -> None:
    reference = SentencePieceProcessor(model_proto=proto.SerializeToString())
    pieces = _pieces(proto, NORMAL)[::50] + _pieces(proto, USER_DEFINED)
    vocabulary = "a" + "".join(pieces).replace("▁", " ")
    ours = CompiledTokenizer(tokenizer.to_str())
    for probe in (*PROBES, vocabulary):
        if ours.encode(probe) != reference.encode(probe):
            raise CheckpointError(
                f"{path} is not supported: its ids cannot be reproduced exactly (normalizer "
                f"{proto.normalizer_spec.name!r:.40}). {ADVICE}"
            )
