"""BERT, DistilBERT and RoBERTa, against transformers."""

import codecs
import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from glasschat.engine import (
    CheckpointError,
    UsageError,
    attention_map,
    load,
    load_encoder,
    neighbours,
    word_drift,
)
from tests.support import encoders, tiny

BACKENDS = ("cpu", "torch")
REAL_CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = "the bank of the river", "the bank raised its rates"


def check_against_transformers(name, template):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = template.format(tokenizer.mask_token)
    ids = tokenizer(text).input_ids
    reference = encoders.reference(name)
    logits, attention = encoders.outputs(reference, ids)
    for backend in BACKENDS:
        model = load_encoder(name, backend=backend)
        assert model.document(text) == ids
        mean, one = (attention_map(model, text, head=head).weights for head in (None, "1.1"))
        assert np.allclose(mean, attention["encoder"].mean((0, 1)), atol=1e-3)
        assert np.allclose(one, attention["encoder"][1, 1], atol=1e-3)
        if logits.ndim == 1:
            independent = reference.config.problem_type == "multi_label_classification"
            odds = logits.sigmoid() if independent else logits.softmax(0)
            expected = dict(zip(reference.config.id2label.values(), odds.tolist(), strict=True))
            labels = model.classify(text)
            assert dict(labels) == pytest.approx(expected, rel=1e-3)
            assert labels[0].label == max(expected, key=expected.get)
            continue
        blanks = model.fill(text, top=5)
        masks = [n for n, token in enumerate(ids) if token == tokenizer.mask_token_id]
        assert [blank.position for blank in blanks] == masks != []
        for position, top in blanks:
            best = logits[position].log_softmax(0).topk(5)
            assert [candidate.id for candidate in top] == best.indices.tolist()
            assert np.allclose([candidate.logprob for candidate in top], best.values, atol=1e-3)


@pytest.mark.parametrize("variant", [name for name in encoders.VARIANTS if "bert" in name])
def test_a_long_text_matches_transformers(with_encoder, variant):
    check_against_transformers(
        with_encoder(variant), "the {0} sat on" + " z" * 64 + "xy" * 4 + " {0}."
    )


@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", REAL_CLASSIFIER]
)
def test_real_models_match_transformers(name):
    check_against_transformers(name, "The Café of\tFrance is {0}, unaffably  so 中文{0}. ")


def test_a_short_text_after_a_long_one_sees_nothing_of_it(with_encoder):
    model = load_encoder(with_encoder("bert"))
    first = model.fill("the [MASK] sat")
    model.fill("[MASK]" + " dog" * 150)
    assert model.fill("the [MASK] sat") == first


def test_only_the_mask_is_read_as_a_marker(with_encoder):
    folder = with_encoder("roberta")
    text = "a<pad></s>b<mask>"
    plain = load_encoder(folder)
    assert plain.tokenizer.control_ids.isdisjoint(plain.document(text)[1:-1])
    special = load_encoder(folder, special=True)
    ids = special.document(text)
    assert ids == transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    logits, _ = encoders.outputs(encoders.reference(folder), ids)
    best = special.fill(text)[0].top[0]
    assert best.logprob == pytest.approx(logits[-2].log_softmax(0).max().item(), abs=1e-3)


def test_later_words_change_a_word_only_in_an_encoder(with_encoder, model):
    assert np.allclose(word_drift(model, "bank", *SENTENCES), 1)
    folder = with_encoder("bert")
    encoder = load_encoder(folder)
    with torch.no_grad():
        first, second = (
            encoders.reference(folder)(torch.tensor([ids]), output_hidden_states=True).hidden_states
            for ids in map(encoder.document, SENTENCES)
        )
    expected = [
        torch.cosine_similarity(a[0, 2], b[0, 2], 0) for a, b in zip(first, second, strict=True)
    ]
    found = word_drift(encoder, "bank", *SENTENCES)
    assert np.allclose(found, expected, atol=1e-4)
    assert found[-1] < 0.999
    assert word_drift(load(with_encoder("t5")), "bank", *SENTENCES)[-1] < 0.999


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8])
def test_a_vocab_txt_gives_the_same_ids_however_it_was_saved(with_encoder, tmp_path, start, ending):
    folder = tiny.copy(with_encoder("bert"), tmp_path / "bert")
    text = "The cät [MASK] dogs [SEP]."
    expected = load_encoder(folder).tokens(text)
    vocab = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_bytes(start + "".join(token + ending for token in vocab).encode())
    assert load_encoder(folder).tokens(text) == expected


def test_a_word_that_the_tokenizer_drops_is_refused(with_encoder):
    model = load_encoder(with_encoder("bert"))
    with pytest.raises(UsageError, match="leaves out"):
        neighbours(model, "\u200b")
    with pytest.raises(UsageError, match="leaves out"):
        word_drift(model, "\u200b", "a \u200b", "the \u200b")


def test_a_text_past_the_window_is_refused_with_both_sizes(with_encoder):
    model = load_encoder(with_encoder("roberta-labels"))
    assert len(model.classify("a" * 156)) == 3
    with pytest.raises(UsageError, match=r"has 159 tokens.* at most 158"):
        model.classify("a" * 157)


@pytest.mark.parametrize(
    ("variant", "changes", "message"),
    [
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert", {"is_decoder": True}, "is_decoder"),
        ("bert", {"architectures": ["BertForTokenClassification"]}, "fills in masks or classifies"),
        ("bert", {"num_hidden_layers": 1}, "has more layers"),
        ("bert", {"num_attention_heads": 5}, "a divisor of 48"),
        ("bert-labels", {"problem_type": "regression"}, "not probabilities"),
        ("bert-labels", {"id2label": {"1": "a"}}, "id2label should be"),
        ("bert-labels", {"id2label": {"0": "a"}}, "wrong shape in classifier"),
        ("t5", {"architectures": ["T5EncoderModel"]}, "architectures"),
        ("t5", {"decoder_start_token_id": 5}, "decoder_start_token_id"),
        ("t5", {"dense_act_fn": "mish"}, "dense_act_fn"),
        ("t5", {"num_decoder_layers": 1}, "has more layers"),
    ],
)
def test_what_is_not_computed_is_refused(with_encoder, tmp_path, variant, changes, message):
    folder = tiny.copy(with_encoder(variant), tmp_path / "model")
    tiny.edit_json(folder / "config.json", **changes)
    with pytest.raises(CheckpointError, match=message):
        load(folder)


def test_damaged_and_unknown_tensors_are_errors(with_encoder, tmp_path):
    file = tiny.copy(with_encoder("bert"), tmp_path / "bert") / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    tensors["bert.encoder.layer.0.output.dense.bias"][0] = torch.nan
    save_file(tensors, file)
    with pytest.raises(CheckpointError, match="not a number"):
        load_encoder(file.parent).fill("[MASK]")
    save_file(tensors | {"bert.encoder.layer.0.adapter.weight": torch.ones(2)}, file)
    with pytest.raises(CheckpointError, match=r"holds 'encoder\.layer\.0\.adapter"):
        load_encoder(file.parent)
