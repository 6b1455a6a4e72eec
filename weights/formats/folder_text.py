"""The tokenizer, chat template and end tokens in a checkpoint folder."""

from dataclasses import replace
from pathlib import Path

from glasschat.weights import disk_cache
from glasschat.weights.architecture.config import Config
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.contents import Frame, TextSetup
from glasschat.weights.files import REPAIR, check_is_data, read_json, read_text, stamp
from glasschat.weights.formats import layout
from glasschat.weights.formats.bpe import byte_level_bpe
from glasschat.weights.formats.folder_with_encoder import DESCRIBERS
from glasschat.weights.formats.tokenizer_config import GENERIC, TOKENS_OF_CLASS, TokenizerConfig
from glasschat.weights.formats.tokenizer_json import SerialisedTokenizer
from glasschat.weights.formats.tokenizer_spec import TokenizerSpec, byte_level, nfc
from glasschat.weights.formats.word_pieces import WORD_PIECE_CLASSES, read_word_pieces
lazy from glasschat.weights.formats.sentencepiece_model import read_sentencepiece
lazy from glasschat.weights.formats.tekken import read_tekken

# The classes whose rules are known, for each vocabulary that does not hold all of its own.
CLASSES = {
    "vocab.json": (
        GENERIC,
        "GPT2Tokenizer",
        "GPTNeoXTokenizer",
        "Qwen2Tokenizer",
        "RobertaTokenizer",
    ),
    "vocab.txt": WORD_PIECE_CLASSES,
    "tokenizer.model": (GENERIC, "LlamaTokenizer", "CodeLlamaTokenizer", "GemmaTokenizer"),
}
READERS = ("bpe.py", "folder_text.py", "sentencepiece_model.py", "tekken.py", "tokenizer_spec.py")
# These end a turn of Gemma 4's or gpt-oss's, and only generation_config.json may list them.
TURN_ENDS = ("<turn|>", "<|tool_response>", "<|return|>", "<|call|>")
ADVICE = "Name a folder or model that has its tokenizer.json with --tokenizer."


def read_text_setup(folder: Path) -> TextSetup:
    names = layout.names_in(folder)
    files = layout.vocabulary_files(names)
    if not files:
        raise layout.no_vocabulary(folder, names)
    config = TokenizerConfig(folder)
    file = folder / files[0]
    implied = config.implied_tokens()
    if file.name == "tokenizer.json":
        tokenizer = SerialisedTokenizer(read_text(file), file)
        tokenizer.follow_class(config)
    else:
        tokenizer = SerialisedTokenizer(_convert(file, config), file)
        implied = _usual_tokens(tokenizer) | implied
    has_encoder = str(config.family) in DESCRIBERS
    if not has_encoder:
        tokenizer.check_keeps_spaces()
    notices = tokenizer.add_tokens(config)
    if file.name == "tokenizer.model" and tokenizer.folds_unicode:
        notices.append(
            f"{file} normalises Unicode. A letter that is typed with several separate accents "
            "may get other ids than SentencePiece gives it."
        )
    special = {name: token for name, token in implied.items() if token in tokenizer.added}
    special |= config.spellings()
    if has_encoder:
        return _for_encoder(tokenizer, special, tuple(notices))
    # Models with SentencePiece's or Mistral's own vocabulary files were trained with a BOS.
    if file.name != "tokenizer.json" and config.get("add_bos_token", file.name != "vocab.json"):
        tokenizer.open_with(special.get("bos_token"))
    template = config.chat_template()
    ends = _turn_ends(tokenizer)
    return TextSetup(tokenizer.text(), special, ends, template, {}, tuple(notices))


def _for_encoder(
    tokenizer: SerialisedTokenizer, special: dict[str, str], notices: tuple[str, ...]
) -> TextSetup:
    """A mask is the one marker that people type, so it is no control token."""
    if mask := special.pop("mask_token", ""):
        tokenizer.always_match(mask)
    closing = special.get("sep_token", special.get("eos_token"))
    frame = Frame(special.get("cls_token"), closing, mask)
    return TextSetup(tokenizer.text(), special, frozenset(), None, {}, notices, frame)


def with_model_settings(text: TextSetup, folder: Path) -> TextSetup:
    """With the end tokens and the sampling settings of the model in `folder`."""
    config = Config(read_json(folder / layout.CONFIG, optional=True), folder / layout.CONFIG)
    generation = read_json(folder / "generation_config.json", optional=True)
    end_ids = set(text.end_ids)
    for source in (config.values, config.section("text_config").values, generation):
        listed = source.get("eos_token_id")
        end_ids |= {i for i in (listed if isinstance(listed, list) else [listed]) if type(i) is int}
    return replace(text, end_ids=frozenset(end_ids), generation=generation or text.generation)


def with_adapter_text(base: TextSetup, folder: Path) -> TextSetup:
    """Whatever an adapter's folder says outranks its base model."""
    if layout.vocabulary_files(layout.names_in(folder)):
        own = read_text_setup(folder)
    else:
        config = TokenizerConfig(folder)
        tokenizer = SerialisedTokenizer(base.tokenizer_json, folder)
        notices = (*base.notices, *tokenizer.add_tokens(config))
        special = {**base.special_tokens, **config.spellings()}
        own = TextSetup(tokenizer.text(), special, frozenset(), config.chat_template(), {}, notices)
    return replace(
        own,
        end_ids=base.end_ids,
        chat_template=own.chat_template or base.chat_template,
        generation=base.generation,
    )


def _turn_ends(tokenizer: SerialisedTokenizer) -> frozenset[int]:
    tokens = (tokenizer.added.get(spelling, {}) for spelling in TURN_ENDS)
    return frozenset(token["id"] for token in tokens if type(token.get("id")) is int)


def _usual_tokens(tokenizer: SerialisedTokenizer) -> dict[str, str]:
    """The names of the first class whose end token the vocabulary has."""
    usual = (
        names for names in TOKENS_OF_CLASS.values() if names.get("eos_token") in tokenizer.added
    )
    return next(usual, {})


def _convert(file: Path, config: TokenizerConfig) -> str:
    if file.name in CLASSES:
        if config.get("auto_map"):
            raise config.unsupported("auto_map", f"glasschat never runs a model's code. {ADVICE}")
        if config.get("tokenizer_class") and config.class_name not in CLASSES[file.name]:
            raise config.unsupported("tokenizer_class", ADVICE)
    if file.name == "vocab.txt":
        return read_word_pieces(file, config).to_str()
    if file.name == "vocab.json":
        return _read_vocab_and_merges(file.parent, config).to_str()
    # Working out the merges of a large vocabulary takes seconds, so it is done once.
    check_is_data(file)
    spacing = {
        "space_after_controls": bool(config.get("legacy", True)),
        "space_first": bool(config.get("add_prefix_space", True)),
    }
    readers = [Path(__file__).with_name(name).read_bytes() for name in READERS]
    key = disk_cache.digest(stamp(file), repr(spacing), *readers)
    cached = disk_cache.folder("tokenizers") / key
    if content := disk_cache.read(cached):
        return content.decode()
    if file.name == "tekken.json":
        text = read_tekken(file).to_str()
    else:
        text = read_sentencepiece(file, **spacing).to_str()
    disk_cache.write(cached, text.encode())
    return text


def _read_vocab_and_merges(folder: Path, config: TokenizerConfig) -> TokenizerSpec:
    vocab = read_json(folder / "vocab.json")
    lines = read_text(folder / "merges.txt").split("\n")
    merges = [line for line in lines if line.strip() and not line.startswith("#version")]
    qwen = config.class_name == "Qwen2Tokenizer" or config.family == "qwen2"
    usual = ("<|endoftext|>", *config.implied_tokens().values())
    controls = {token: True for token in usual if token in vocab}
    try:
        tokenizer = byte_level_bpe(vocab, merges, "qwen2" if qwen else "gpt-2", controls)
    except ValueError as error:
        raise CheckpointError(
            f"vocab.json or merges.txt in {folder} is damaged ({error}). {REPAIR}"
        ) from error
    if qwen or config.class_name == "GPTNeoXTokenizer":
        tokenizer["normalizer"] = nfc()
    if config.get("add_prefix_space"):
        if qwen:
            raise config.unsupported("add_prefix_space", ADVICE)
        tokenizer["pre_tokenizer"] = byte_level(space_first=True)
    return tokenizer
