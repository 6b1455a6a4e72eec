"""A SentencePiece tokenizer.model, rebuilt in `tokenizers` and checked against its own library."""

import re
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.files import REPAIR
from glasschat.weights.formats.bpe import possible_merges, sentencepiece_decoder

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # the kinds of piece
TIKTOKEN_LINE = re.compile(rb"[A-Za-z0-9+/=]+ 0\r?\n")
ADVICE = "Name a folder or model that has its tokenizer.json with --tokenizer."
GRAPHEME_BREAK = "\U000e0001"  # withdrawn from use by Unicode
PROBES = (
    "The quick brown fox's 1,234.50 jumps... over\nthe lazy dog.\r\n\r\n",
    "def f(x):\n\tif x:\n" + " " * 37 + "return  {'a':   [1]}  ",
    "naïve cafe\u0301 Привет 猫が好き ﬁn ① 🙂\u200d\u00a0end",
)


def read_sentencepiece(path: Path, *, space_after_controls: bool, space_first: bool) -> Tokenizer:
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
    features = {
        # Unigram's ties fall one way in float32 and another in float64.
        f"model_type {training.ModelType.Name(training.model_type)}": training.model_type
        != training.BPE,
        "treat_whitespace_as_suffix": training.treat_whitespace_as_suffix,
        "escape_whitespaces off": not rules.escape_whitespaces,
        f"the normalizer {rules.name!r:.40}": rules.precompiled_charsmap
        and "nfkc" not in rules.name,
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


def _build(proto: Any, space_after_controls: bool) -> Tokenizer:
    whole = sorted(_pieces(proto, USER_DEFINED), key=len, reverse=True)
    model = models.BPE(
        {piece.piece: number for number, piece in enumerate(proto.pieces)},
        _merges(proto),
        unk_token=_pieces(proto, UNKNOWN)[0],
        fuse_unk=True,
        byte_fallback=proto.trainer_spec.byte_fallback,
        ignore_merges=bool(whole),  # so that a piece which stands alone is looked up
    )
    tokenizer = Tokenizer(model)
    cleaning = _cleaning(proto.normalizer_spec)
    cutting: list[pre_tokenizers.PreTokenizer] = []
    if proto.normalizer_spec.add_dummy_prefix:
        if space_after_controls:
            cleaning.append(normalizers.Prepend("▁"))
        else:
            cutting.append(pre_tokenizers.Metaspace(prepend_scheme="first", split=False))
    if whole:
        cutting.append(pre_tokenizers.Split(Regex(_any_of(whole)), "isolated"))
        # Text that spells a control token or a byte must not be looked up as one.
        reserved = _any_of(_pieces(proto, UNKNOWN, CONTROL, BYTE))
        cutting.append(pre_tokenizers.Split(Regex(rf"\A(?=(?:{reserved})\z)."), "isolated"))
    tokenizer.normalizer = normalizers.Sequence(cleaning)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(cutting)
    tokenizer.decoder = sentencepiece_decoder(space_first=proto.normalizer_spec.add_dummy_prefix)
    controls = _pieces(proto, UNKNOWN, CONTROL)
    tokenizer.add_special_tokens([AddedToken(c, special=True, normalized=False) for c in controls])
    return tokenizer


def _any_of(pieces: list[str]) -> str:
    return "|".join(map(re.escape, pieces))


def _cleaning(rules: Any) -> list[normalizers.Normalizer]:
    steps: list[normalizers.Normalizer] = []
    if rules.precompiled_charsmap:
        # `Precompiled` drops the rest of a grapheme, so it is given one character at a time.
        steps += [
            normalizers.Replace(Regex(r"(?<=[\s\S])(?=[\s\S])"), GRAPHEME_BREAK),
            normalizers.Precompiled(rules.precompiled_charsmap),
            normalizers.Replace(GRAPHEME_BREAK, ""),
            normalizers.NFC(),
        ]
    if rules.remove_extra_whitespaces:
        steps.append(normalizers.Replace(Regex(r"\A +|[ ▁]+\z|(?<= ) +"), ""))
    steps.append(normalizers.Replace(" ", "▁"))
    return steps


def _compare(path: Path, proto: Any, tokenizer: Tokenizer) -> None:
    reference = SentencePieceProcessor(model_proto=proto.SerializeToString())
    pieces = _pieces(proto, NORMAL)[::50] + _pieces(proto, USER_DEFINED)
    vocabulary = "a" + "".join(pieces).replace("▁", " ")
    tokenizer.encode_special_tokens = True
    for probe in (*PROBES, vocabulary):
        if tokenizer.encode(probe).ids != reference.encode(probe):
            raise CheckpointError(
                f"{path} is not supported: its ids cannot be reproduced exactly (normalizer "
                f"{proto.normalizer_spec.name!r:.40}). {ADVICE}"
            )
