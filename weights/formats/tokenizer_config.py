"""The files that describe a tokenizer beside its vocabulary, read as transformers reads them."""

from pathlib import Path
from typing import Any

from glasschat.weights.architecture.config import Config
from glasschat.weights.files import read_json, read_text
from glasschat.weights.formats.layout import CONFIG

type Token = dict[str, Any]  # an entry of tokenizer.json's added_tokens
FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# In the order in which those that the vocabulary lacks are given ids.
ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
GENERIC = "TokenizersBackend"  # the class that adds nothing to the files
QWEN3_5 = "Qwen3_5Tokenizer"
CLASS_OF_FAMILY = {
    "llama": "LlamaTokenizer",
    "gemma2": "GemmaTokenizer",
    "gemma3": "GemmaTokenizer",
    "gemma3_text": "GemmaTokenizer",
    "gpt2": "GPT2Tokenizer",
    "gpt_neox": "GPTNeoXTokenizer",
    "qwen2": "Qwen2Tokenizer",
    "qwen3": "Qwen2Tokenizer",
    "qwen3_moe": "Qwen2Tokenizer",
    **dict.fromkeys(("qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"), QWEN3_5),
    "bert": "BertTokenizer",
    "distilbert": "DistilBertTokenizer",
    "roberta": "RobertaTokenizer",
    "t5": "T5Tokenizer",
}
_END_OF_TEXT = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
_QWEN = dict.fromkeys(("eos_token", "pad_token"), "<|endoftext|>")
_BERT = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_T5 = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
TOKENS_OF_CLASS = {
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "GemmaTokenizer": {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>"},
    "GPT2Tokenizer": _END_OF_TEXT,
    "GPTNeoXTokenizer": _END_OF_TEXT,
    "Qwen2Tokenizer": _QWEN,
    QWEN3_5: _QWEN,
    "BertTokenizer": _BERT,
    "DistilBertTokenizer": _BERT,
    "RobertaTokenizer": _T5 | {"cls_token": "<s>", "sep_token": "</s>", "mask_token": "<mask>"},
    "T5Tokenizer": _T5,
}


def added_token(content: str, *, special: bool, **given: Any) -> Token:
    usual = dict.fromkeys(FLAGS, False) | {"special": special, "normalized": not special}
    flags = {flag: bool(given.get(flag, usual[flag])) for flag in FLAGS}
    return {"content": content, **flags}


class TokenizerConfig(Config):
    def __init__(self, folder: Path) -> None:
        file = folder / "tokenizer_config.json"
        super().__init__(read_json(file, optional=True), file)
        self.folder = folder
        self.family = read_json(folder / CONFIG, optional=True).get("model_type")
        # This list took the place of special_tokens_map.json and added_tokens.json.
        self.lists_tokens = "added_tokens_decoder" in self.values
        if not self.lists_tokens:
            older = read_json(folder / "special_tokens_map.json", optional=True)
            self.values = {**self.values, **older}
        self.require("split_special_tokens", False)

    @property
    def class_name(self) -> str:
        named = self.get("tokenizer_class", CLASS_OF_FAMILY.get(str(self.family), GENERIC))
        return str(named).removesuffix("Fast").replace("PreTrainedTokenizer", GENERIC)

    def named_tokens(self) -> dict[str, Token]:
        """By names such as bos_token."""
        given = dict(self.values)
        if isinstance(self.get("extra_special_tokens"), dict):
            given |= self.get("extra_special_tokens")
        names = [f"{role}_token" for role in ROLES]
        names += [name for name in given if name.endswith("_token")]
        tokens = {name: _special(given.get(name)) for name in names}
        return {name: token for name, token in tokens.items() if token}

    def spellings(self) -> dict[str, str]:
        return {name: token["content"] for name, token in self.named_tokens().items()}

    def implied_tokens(self) -> dict[str, str]:
        """The names that the tokenizer's class fills in."""
        usual = TOKENS_OF_CLASS.get(self.class_name, {})
        return {name: token for name, token in usual.items() if name not in self.values}

    def special_tokens(self) -> list[Token]:
        others = self.get("extra_special_tokens")
        if not others or not isinstance(others, list):
            others = self.get("additional_special_tokens")
        unnamed = [_special(token) for token in others] if isinstance(others, list) else []
        return [*self.named_tokens().values(), *(token for token in unnamed if token)]

    def numbered_tokens(self) -> dict[int, Token]:
        """The added tokens that are listed with an id, in its order."""
        tokens = self._listed_here() if self.lists_tokens else self._listed_apart()
        return dict(sorted(tokens.items()))

    def _listed_here(self) -> dict[int, Token]:
        tokens = {}
        for number, entry in self.section("added_tokens_decoder").values.items():
            if not number.isdecimal() or not isinstance(entry, dict) or not _spelling(entry):
                raise self.invalid("added_tokens_decoder", "ids, each with its token")
            tokens[int(number)] = added_token(**{"special": False, **entry})
        return tokens

    def _listed_apart(self) -> dict[int, Token]:
        file = self.folder / "added_tokens.json"
        listed = Config(read_json(file, optional=True), file)
        special = {token["content"] for token in self.special_tokens()}
        tokens = {}
        for content, number in listed.values.items():
            if type(number) is not int or not content:
                raise listed.invalid(content, "an id")
            tokens[number] = added_token(content, special=content in special)
        return tokens

    def chat_template(self) -> str | None:
        if (file := self.folder / "chat_template.jinja").exists():
            return read_text(file)
        if template := _default_template(self):
            return template
        file = self.folder / "chat_template.json"
        return _default_template(Config(read_json(file, optional=True), file))


def _spelling(token: Any) -> str | None:
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None


def _special(token: Any) -> Token | None:
    if not _spelling(token):
        return None
    entry = token if isinstance(token, dict) else {"content": token}
    return added_token(**{**entry, "special": True})


def _default_template(config: Config) -> str | None:
    template = config.get("chat_template", "")
    if isinstance(template, list):
        entries = (entry for entry in template if isinstance(entry, dict))
        template = {str(entry.get("name")): entry.get("template") for entry in entries}
    if isinstance(template, dict):
        template = template.get("default", "")
    if not isinstance(template, str):
        raise config.invalid("chat_template", "text")
    return template or None
