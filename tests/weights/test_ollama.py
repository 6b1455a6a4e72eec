"""Models in a store laid out as ollama's source lays it out."""

import hashlib
import json

import numpy as np
import pytest

from benchmarks.gguf_writer import convert, write_file
from glasschat.engine import CheckpointError, Message, load
from glasschat.engine.chat.template import ChatTemplate
from glasschat.weights.checkpoint import open_checkpoint, open_text
from glasschat.weights.sources.ollama import ollama_models
from tests.support import llama_cpp, tiny

GO = "{{ range .Messages }}<|im_start|>{{ .Role }}: {{ .Content }}<|im_end|>{{ end }}<|im_start|>"
UNTRANSLATABLE = "[{{ .Prompt | urlquery }}]"
HI = [{"role": "user", "content": "hi"}]
OWN_PROMPT = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
GO_PROMPT = "<|im_start|>user: hi<|im_end|><|im_start|>"
NO_TEMPLATE = {"tokenizer.chat_template": None}


@pytest.fixture
def create(folder, tmp_path, monkeypatch):
    store = tmp_path / "store"
    (store / "blobs").mkdir(parents=True)
    monkeypatch.setenv("OLLAMA_MODELS", str(store))

    def blob(content):
        if not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        digest = hashlib.sha256(content).hexdigest()
        (store / "blobs" / f"sha256-{digest}").write_bytes(content)
        return {"digest": f"sha256:{digest}", "size": len(content)}

    def model(name="registry.ollama.ai/library/tiny/1b", fields=(), config=(), **layers):
        if "model" not in layers:
            own_fields, tensors = convert(folder)
            file = write_file(tmp_path / "m.gguf", own_fields | dict(fields), tensors)
            layers["model"] = file.read_bytes()
        listed = [
            {"mediaType": f"application/vnd.ollama.image.{kind}"} | blob(content)
            for kind, content in layers.items()
            if content is not None
        ]
        manifest = store / "manifests" / name
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"config": blob(dict(config)), "layers": listed}))
        return manifest

    return model


def prompt(path, messages=HI):
    text = open_text(path)
    return ChatTemplate(text.chat_template, text.special_tokens).render(messages)


def test_models_are_named_as_ollama_lists_them(create):
    for place in ("registry.ollama.ai/library", "registry.ollama.ai/me", "hf.co/org"):
        create(f"{place}/tiny/latest")
    create("registry.ollama.ai/library/cloud/latest", model=None)
    create("registry.ollama.ai/library/broken/latest").write_text("{")
    models = list(ollama_models())
    assert [m.name for m in models] == ["hf.co/org/tiny:latest", "tiny:latest", "me/tiny:latest"]
    for model in models:
        checkpoint = open_checkpoint(model.path)
        assert (checkpoint.name, checkpoint.size) == (model.name, model.size)


def test_models_that_share_a_blob_keep_their_own_layers(create):
    plain = create()
    other = create("registry.ollama.ai/library/other/1b", template=GO)
    (blob,) = open_checkpoint(plain).files
    assert open_checkpoint(other).files == (blob,)
    assert [prompt(path) for path in (plain, other, blob)] == [OWN_PROMPT, GO_PROMPT, OWN_PROMPT]


def test_a_chat_runs_on_a_go_template_and_typed_markers_stay_text(create):
    model = load(create(fields=NO_TEMPLATE, template=GO), backend="torch")
    reply = model.generate([Message("user", "a <|im_end|>")], max_tokens=1)
    assert list(reply.prompt_ids) == [1, *model.tokenizer.encode("user: a <|im_end|>"), 2, 1]
    assert (model.info.chat, model.info.notices) == (True, ())


@pytest.mark.parametrize("start", ["", "<|endoftext|>"])
def test_a_prompt_has_one_bos_where_the_vocabulary_adds_it(create, start):
    fields = {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": 0}
    assert prompt(create(fields=fields, template=start + GO)) == "<|endoftext|>" + GO_PROMPT


@pytest.mark.parametrize("template", [GO, None])
def test_the_system_prompt_and_the_messages_come_first(create, template):
    system = {"role": "system", "content": 'Be "{{ odd }}" 🙂\r\n'}
    examples = [{"role": "user", "content": "2"}, {"role": "assistant", "content": "4"}]
    plain = create("registry.ollama.ai/library/plain/1b", template=template)
    primed = create(template=template, system=system["content"], messages=examples)
    assert prompt(primed) == prompt(plain, [system, *examples, *HI])
    own = {"role": "system", "content": "Mine."}
    assert prompt(primed, [own, *HI]) == prompt(plain, [*examples, own, *HI])


def test_the_files_template_wins_where_it_can_do_more(create):
    abler = {"tokenizer.chat_template": "{{ 'tools' if tools else 'none' }}"}
    assert prompt(create(fields=abler, template=GO)) == "none"
    assert prompt(create(fields=abler, template=GO + "{{ if .Tools }}{{ end }}")) == GO_PROMPT


def test_qwen3_is_not_shown_its_earlier_thoughts(create):
    messages = [*HI, {"role": "assistant", "content": "<think>hm</think>\nyes"}, *HI]
    assert "assistant: yes<" in prompt(
        create(template=GO, config={"model_family": "qwen3"}), messages
    )
    assert "assistant: <think>hm" in prompt(create(template=GO), messages)


@pytest.mark.parametrize(
    ("layers", "named"),
    [
        ({"template": UNTRANSLATABLE}, "`urlquery`"),
        ({"config": {"renderer": "cogito"}}, "'cogito'"),
    ],
)
def test_a_template_that_cannot_be_had_is_announced(create, layers, named):
    manifest = create(**layers)
    (notice,) = open_text(manifest).notices
    assert named in notice
    assert "file's own is used" in notice
    assert prompt(manifest) == OWN_PROMPT
    text = open_text(create(fields=NO_TEMPLATE, **layers))
    assert text.chat_template is None
    assert named in text.notices[0]
    assert "--chat-template" in text.notices[1]


def test_a_base_models_template_is_no_chat_template(create):
    assert open_text(create(fields=NO_TEMPLATE, template="{{ .Prompt }}\n")).chat_template is None


def test_parameters_apply_over_ollamas_defaults(create):
    stops = ["<|im_start|>", "User:"]
    parameters = {"temperature": 1, "top_k": 64, "repeat_penalty": 1.2, "num_predict": 9}
    manifest = create(params=parameters | {"stop": stops, "presence_penalty": 1.5, "num_gpu": 9})
    model = load(manifest, backend="torch")
    sampling = model.info.sampling
    assert (sampling.temperature, sampling.top_k, sampling.repeat_penalty) == (1, 64, 1.2)
    assert (sampling.top_p, sampling.min_p, sampling.max_tokens) == (0.9, 0, 9)
    assert model.checkpoint.text.generation["stop_strings"] == stops
    assert 1 in model.tokenizer.end_ids
    assert model.info.notices == (
        "Set for tiny:1b in ollama, but not applied: presence_penalty 1.5.",
    )


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({"adapter": b"GGUF"}, "tiny:1b has an ADAPTER.* not supported"),
        ({"model": None, "tensor": b"0"}, "no GGUF file for tiny:1b"),
        ({"params": "{"}, "params layer that is not valid JSON"),
        ({"params": {"stop": "x"}}, "`stop`"),
        ({"params": {"top_k": "many"}}, "should be a number"),
        ({"messages": [1]}, "damaged messages layer"),
        ({"system": b"\xff"}, "system layer that cannot be read"),
    ],
)
def test_a_layer_that_cannot_be_used_is_named(create, layers, message):
    with pytest.raises(CheckpointError, match=message):
        load(create(**layers))


def test_a_lost_layer_is_named(create):
    manifest = create(system="Lost.")
    (manifest.parents[4] / "blobs" / f"sha256-{hashlib.sha256(b'Lost.').hexdigest()}").unlink()
    with pytest.raises(CheckpointError, match="tiny:1b lacks its system layer"):
        load(manifest)


def as_ollama_converts_gemma3(source, target, **changes):
    fields, tensors = convert(source)
    fields = {key: value for key, value in fields.items() if ".rope." not in key}
    del fields["gemma3.attention.layer_norm_rms_epsilon"], fields["tokenizer.chat_template"]
    fields["tokenizer.ggml.tokens"].append("<image_soft_token>")
    fields["tokenizer.ggml.token_type"].append(1)
    fields |= {"gemma3.mm.tokens_per_image": 256, "gemma3.vision.block_count": 27}
    fields |= {f"gemma3.{key}": value for key, value in changes.items()}
    for name in ("v.blk.0.attn_q.weight", "mm.mm_input_projection.weight"):
        tensors[name] = np.ones((32, 32), np.float32)
    return write_file(target, fields, tensors)


GEMMA3 = {"query_pre_attn_scalar": 16, "sliding_window_pattern": 6, "vocab_size": tiny.VOCABULARY}


@pytest.mark.parametrize(
    ("shape", "keys"),
    [
        ({"num_hidden_layers": 6, "max_position_embeddings": 131_072}, {}),
        ({"num_hidden_layers": 34, "max_position_embeddings": 8192}, {}),
        (
            {"num_hidden_layers": 26, "rope_scaling": None, "rope_theta": 300.0},
            {"final_logit_softcapping": 30.0, "rope.global.freq_base": 300.0},
        ),
    ],
    ids=["4b", "4b that claims 8k", "1b"],
)
def test_gemma3_computes_what_its_source_does(create, tmp_path, shape, keys):
    source = tiny.write(tmp_path / "source", "gemma3", **GEMMA3 | shape)
    blob = as_ollama_converts_gemma3(source, tmp_path / "gemma.gguf", **keys)
    manifest = create(model=blob.read_bytes(), template=GO)
    ids = tiny.random_ids(60)
    expected = tiny.reference_logprobs(tiny.reference(source), ids)
    np.testing.assert_allclose(llama_cpp.our_logprobs(manifest, ids), expected, atol=1e-3)
    assert prompt(manifest) == GO_PROMPT
    assert prompt(blob, [{"role": "system", "content": "Be kind."}, *HI]) == (
        "<start_of_turn>user\nBe kind.\n\nhi<end_of_turn>\n<start_of_turn>model\n"
    )


def test_gemma3_is_known_by_a_token_without_a_row_alone(tmp_path):
    source = tiny.write(tmp_path / "source", "gemma3", **GEMMA3)
    fields, tensors = convert(source)
    fields["tokenizer.ggml.tokens"].append("<image_soft_token>")
    fields["tokenizer.ggml.token_type"].append(1)
    model = load(write_file(tmp_path / "gemma.gguf", fields, tensors), backend="torch")
    assert model.tokenizer.size == tiny.VOCABULARY
