"""Small random models with an encoder, written by transformers, and its answers about them."""

import string

import numpy as np
import torch
import transformers

from tests.support import tiny

WORDS = ("the", "cat", "sat", "on", "a", "mat", "bank", "of", "river", "raised", "its", "dog")
BERT = {
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 70,
    "max_position_embeddings": 160,
}
DISTILBERT = {"dim": 48, "n_layers": 2, "n_heads": 2, "hidden_dim": 70}
LABELS = {"id2label": {0: "calm", 1: "[bold]cross", 2: "glad"}}
T5 = {"d_model": 48, "d_kv": 24, "d_ff": 70, "num_heads": 3, "decoder_start_token_id": 0}
VARIANTS = {
    "bert": ("BertForMaskedLM", BERT),
    "bert-labels": ("BertForSequenceClassification", BERT | LABELS),
    "bert-tags": (
        "BertForSequenceClassification",
        BERT | LABELS | {"problem_type": "multi_label_classification"},
    ),
    "distilbert": ("DistilBertForMaskedLM", DISTILBERT),
    "distilbert-labels": ("DistilBertForSequenceClassification", DISTILBERT | LABELS),
    "roberta": ("RobertaForMaskedLM", BERT),
    "roberta-labels": ("RobertaForSequenceClassification", BERT | LABELS),
    "t5": ("T5ForConditionalGeneration", T5 | {"num_layers": 3, "num_decoder_layers": 2}),
    "flan": (
        "T5ForConditionalGeneration",
        T5 | {"num_layers": 2, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    ),
}


def _tokenizer(family):
    if family == "t5":
        pieces = [*(f"▁{word}" for word in WORDS), "▁", *string.ascii_lowercase, *".:/>"]
        controls = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>")]
        return transformers.T5Tokenizer(controls + [(piece, -3.0) for piece in pieces], extra_ids=0)
    if family == "roberta":
        tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "Ġ", *string.ascii_lowercase, *".<>/"]
        vocab = {token: number for number, token in enumerate(tokens)}
        return transformers.RobertaTokenizer(vocab, merges=[])
    letters = [start + letter for letter in string.ascii_lowercase for start in ("", "##")]
    tokens = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters, *".[]"])
    return transformers.BertTokenizer({token: number for number, token in enumerate(tokens)})


def write(folder, variant):
    name, settings = VARIANTS[variant]
    model_class = getattr(transformers, name)
    tokenizer = _tokenizer(model_class.config_class.model_type)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(vocab_size=len(tokenizer), **settings))
    tiny.randomise(model)
    for part, weight in model.named_parameters():
        if "relative_attention_bias" in part:
            weight.data *= 8
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def reference(name):
    (architecture,) = transformers.AutoConfig.from_pretrained(name).architectures
    return getattr(transformers, architecture).from_pretrained(name, attn_implementation="eager")


@torch.no_grad()
def outputs(model, ids, reply_ids=None, **options):
    """The logits, and each kind of attention as [layer, head, query, key]."""
    if reply_ids:
        options["decoder_input_ids"] = torch.tensor([reply_ids])
    result = model(torch.tensor([ids]), output_attentions=True, **options)
    names = {"encoder": "attentions"}
    if reply_ids:
        names = {kind: f"{kind}_attentions" for kind in ("encoder", "decoder", "cross")}
    return result.logits[0], {kind: np.concatenate(result[name]) for kind, name in names.items()}
