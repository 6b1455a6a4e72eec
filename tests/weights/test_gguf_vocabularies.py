"""The vocabularies of GGUF files, against `llama-tokenize`."""

import json
import urllib.request
from contextlib import contextmanager

import numpy as np
import pytest
from gguf import TokenType

from benchmarks.gguf_writer import convert, write_file
from benchmarks.peer import serving
from glasschat.engine import CheckpointError, Message, load
from glasschat.engine.sampling.settings import suggested_by
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.checkpoint import open_text
from glasschat.weights.formats.bpe import STYLES, possible_merges
from tests.support import llama_cpp, tiny, vocabularies
from tests.support.vocabularies import byte_level, jumble, sentencepiece_like

TEXT = jumble(0) + " unmergeable  "
PHI3_MARKERS = dict.fromkeys(["<|endoftext|>", "<|user|>", "<|assistant|>", "<|end|>"], 3)


@pytest.fixture
def written(tmp_path):
    return lambda fields: write_file(tmp_path / "m.gguf", fields, {})


@pytest.fixture
def compare(llama_tool, written):
    def both_give_the_same(fields, text=TEXT, their_fields=None):
        tokenizer = Tokenizer(open_text(written(fields)))
        ids, ends = llama_cpp.tokenize(llama_tool, written(their_fields or fields), text)
        assert tokenizer.opening + tokenizer.encode(text, controls=True) == ids
        assert tokenizer.end_ids == ends
        return tokenizer

    return both_give_the_same


@pytest.mark.parametrize("pre", [*STYLES, None])
def test_every_way_of_cutting_text(compare, pre):
    # These cut where the case changes, which llama.cpp sees only in ASCII letters.
    by_case = pre in ("tekken", "pixtral", "gpt-4o", "llama4")
    text = "".join(c for c in TEXT if c.isascii() or not c.isalpha()) if by_case else TEXT
    # Pixtral's vocabulary is a tekken one, which older builds of llama.cpp do not know.
    tokenizer = compare(
        byte_level(pre=pre), text, byte_level(pre="tekken") if pre == "pixtral" else None
    )
    assert tokenizer.decode(tokenizer.encode(TEXT)) == TEXT


@pytest.mark.parametrize(("pre", "adds"), [("llama3", False), ("dbrx", True)])
def test_a_file_may_say_whether_bos_is_added(compare, pre, adds):
    assert bool(compare(byte_level(pre=pre, add_bos_token=adds)).opening) == adds


def test_tokens_that_a_file_suppresses_are_banned(written):
    text = open_text(written(byte_level(pre="dbrx", suppress_tokens=[5, 9])))
    assert suggested_by(text.generation).ban == ("#5", "#9")


def test_a_guess_at_the_cutting_is_announced(written):
    for pre, announced in [(None, True), ("default", True), ("dbrx", False)]:
        notices = open_text(written(byte_level(pre=pre))).notices
        assert any("--tokenizer" in notice for notice in notices) == announced


def test_llama3_without_its_pre_tokenizer_is_repaired(llama_tool, written):
    count = 128_009 - len(byte_level()["tokenizer.ggml.tokens"])
    added = {f"<{n}>": TokenType.NORMAL for n in range(count)} | {"<|eot_id|>": TokenType.CONTROL}
    expected, _ = llama_cpp.tokenize(llama_tool, written(byte_level(added, pre="llama-bpe")), TEXT)
    tokenizer = Tokenizer(open_text(written(byte_level(added))))
    assert tokenizer.document(TEXT) == expected
    assert 128_009 in tokenizer.end_ids


@pytest.mark.parametrize("keys", [{}, {"add_space_prefix": False}, {"add_bos_token": False}])
def test_sentencepiece(compare, keys):
    added = {"<tag>": TokenType.USER_DEFINED, "▁" * 6: TokenType.USER_DEFINED}
    atoms = [*vocabularies.ASCII, *vocabularies.OTHER, "<tag>", "<s>", "</s>"]
    compare(sentencepiece_like(added, **keys), tiny.PROSE + jumble(1, atoms=atoms))


def test_gemma4_merges_by_its_list_and_its_markers_are_control_tokens(compare):
    added = {"<turn|>": TokenType.CONTROL, "<|channel>": TokenType.USER_DEFINED}
    fields = sentencepiece_like(added, add_space_prefix=False, add_bos_token=True)
    pieces = fields["tokenizer.ggml.tokens"]
    fields |= {
        "tokenizer.ggml.model": "gemma4",
        "tokenizer.ggml.merges": [" ".join(m) for m in possible_merges(pieces[::-1], set(pieces))],
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
    }
    tokenizer = compare(fields, tiny.PROSE + jumble(3, atoms=[*vocabularies.ASCII, *added]))
    assert tokenizer.controls["<turn|>"] in tokenizer.end_ids
    assert tokenizer.controls["<|channel>"] not in tokenizer.encode("<|channel>")


def test_eos_never_closes_a_prompt(written):
    tokenizer = Tokenizer(open_text(written(sentencepiece_like(add_eos_token=True))))
    assert tokenizer.document("the") == [1, *tokenizer.encode("the")]


@pytest.mark.parametrize("name", ["Phi3", "My Phi-3 tune", "Zephyr"])
def test_phi3s_markers_take_the_space_after_them(compare, name):
    text = jumble(2, atoms=[*vocabularies.ASCII, *PHI3_MARKERS, "<s>", "</s>"])
    compare(sentencepiece_like(PHI3_MARKERS) | {"general.name": name}, text)


@pytest.mark.parametrize(
    "spellings",
    [
        "<|endoftext|> <|end_of_text|> <eos> <|eot_id|> <|eom_id|> <|im_end|> <end_of_turn>",
        "</s> <|end|> <EOT> <｜end▁of▁sentence｜> <|fim_pad|> <|repo_name|> <|file_sep|>",
        "<|end|> <|return|> <|call|>",
    ],
)
def test_end_tokens_go_by_their_spelling(compare, spellings):
    added = dict.fromkeys([*spellings.split(), "<|other|>"], TokenType.USER_DEFINED)
    tokenizer = compare(byte_level(added, pre="gpt-2", eom_token_id=300), spellings)
    assert len(tokenizer.end_ids) >= 4
    assert not tokenizer.end_ids & set(tokenizer.encode(spellings))  # typed, they are text


def test_the_html_for_struck_text_ends_no_reply(written):
    fields = byte_level(
        {"<s>": TokenType.USER_DEFINED, "</s>": TokenType.USER_DEFINED}, pre="qwen2"
    )
    assert open_text(written(fields)).end_ids == {fields["tokenizer.ggml.eos_token_id"]}


def test_an_end_token_stops_the_reply_unprinted(folder, tmp_path):
    model = load(write_file(tmp_path / "m.gguf", *convert(folder)), backend="torch")
    assert model.tokenizer.text(0) == "<|endoftext|>"
    steps = list(model.generate("the cat", logit_bias=["#0=100"], max_tokens=5))
    assert [(step.id, step.text) for step in steps] == [(0, "")]


def test_rows_that_only_pad_the_embedding_are_no_tokens(model, folder, tmp_path):
    ours = Tokenizer(open_text(write_file(tmp_path / "m.gguf", *convert(folder))))
    assert (ours.size, ours.fingerprint) == (tiny.VOCABULARY, model.tokenizer.fingerprint)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "t5"}, "tokenizer.ggml.model 't5', which is not supported"),
        ({"pre": "kimi-k2"}, "tokenizer.ggml.pre 'kimi-k2', which is not supported"),
        ({"tokens": ["a", "b", "a"]}, "lists a token twice"),
        ({"merges": None}, "damaged"),
    ],
)
def test_a_vocabulary_that_cannot_be_read(written, changes, message):
    fields = byte_level() | {f"tokenizer.ggml.{key}": value for key, value in changes.items()}
    with pytest.raises(CheckpointError, match=message):
        open_text(written(fields))


@pytest.mark.parametrize("template", [None, "mistral-v7"])
def test_the_lack_of_a_chat_template_is_announced(written, template):
    text = open_text(written(byte_level(pre="dbrx") | {"tokenizer.chat_template": template}))
    assert text.chat_template is None
    assert ["--chat-template" in notice for notice in text.notices] == [True]


def test_suggested_sampling_is_applied_or_announced(written):
    suggested = {"temp": 0.5, "penalty_repeat": 1.25, "mirostat": 2}
    text = open_text(
        written(byte_level() | {f"general.sampling.{k}": v for k, v in suggested.items()})
    )
    assert text.generation == {"temperature": 0.5, "repetition_penalty": 1.25}
    assert any("not applied: mirostat" in notice for notice in text.notices)


CHAT = [("user", "the name"), ("assistant", "a block"), ("user", "is  it\nbound?")]
CHAT += [("assistant", "It is."), ("user", "猫")]
TEMPLATES = {
    "inst": "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}"
    "[INST] {{ m.content }} [/INST]{% else %} {{ m.content }} {{ eos_token }}"
    "{% endif %}{% endfor %}",
    "no-bos": "  {% for m in messages %}\n<|{{ m.role }}|>\n{{ m.content }}<|end|>\n"
    "  {% endfor %}\n{% if add_generation_prompt %}<|assistant|>\n{% endif %}",
}


@contextmanager
def llama_server(tool, file):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(route, body):
        return json.load(direct.open(f"{url}/{route}", json.dumps(body).encode()))

    with serving(tool, "-m", file, "-t", 1, "--jinja", context=256) as (url, _):
        yield post


@pytest.mark.parametrize(("template", "name"), [("inst", "M"), ("no-bos", "M"), ("no-bos", "Phi3")])
def test_a_chat_on_sentencepiece_has_llama_servers_ids(
    llama_tool, folder, tmp_path, template, name
):
    fields, tensors = convert(folder)
    fields = {key: value for key, value in fields.items() if not key.startswith("tokenizer.")}
    fields |= sentencepiece_like(PHI3_MARKERS)
    fields |= {"tokenizer.chat_template": TEMPLATES[template], "general.name": name}
    shape = (len(fields["tokenizer.ggml.tokens"]), 72)
    tensors["token_embd.weight"] = np.resize(tensors["token_embd.weight"], shape)
    file = write_file(tmp_path / "m.gguf", fields, tensors)
    with llama_server(llama_tool("llama-server"), file) as post:
        messages = [{"role": role, "content": content} for role, content in CHAT]
        prompt = post("apply-template", {"messages": messages})["prompt"]
        expected = post("tokenize", {"content": prompt, "add_special": True})["tokens"]
    reply = load(file, backend="torch").generate([Message(*turn) for turn in CHAT], max_tokens=1)
    assert list(reply.prompt_ids) == expected
    assert expected.count(1) == 1
