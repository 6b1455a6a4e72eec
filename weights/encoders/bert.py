"""BERT, DistilBERT and RoBERTa: one arithmetic under three sets of names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from glasschat.weights.architecture.blocks import layer_count
from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.describe import ACTIVATIONS
from glasschat.weights.architecture.naming import Naming, Parameter, Parts
from glasschat.weights.encoders.spec import Classifier, EncoderSpec, MaskHead
from glasschat.weights.layers import Attention, Dense, LayerSpec

MOST_LABELS = 100_000
MOST_POSITIONS = 8192  # a whole text is one pass
# Switches that change the arithmetic, with the only value that we compute.
FIXED: dict[str, object] = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "pruned_heads": {},
}
BERT_DEFAULTS = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "layer_norm_eps": 1e-12,
}
EMBEDDING_PARTS = {
    "embedding": ("embeddings.word_embeddings",),
    "positions": ("embeddings.position_embeddings",),
    "token_types": ("embeddings.token_type_embeddings",),
    "embedding_norm": ("embeddings.LayerNorm",),
}
BERT_NAMING = Naming(
    EMBEDDING_PARTS
    | {
        "qkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
        "attention_out": ("attention.output.dense",),
        "attention_out_norm": ("attention.output.LayerNorm",),
        "mlp_in": ("intermediate.dense",),
        "mlp_out": ("output.dense",),
        "mlp_out_norm": ("output.LayerNorm",),
    },
    layer="encoder.layer.{}.",
    prefixes=("bert.", "roberta."),
    aliases={"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"},
)
DISTILBERT_NAMING = Naming(
    EMBEDDING_PARTS
    | {
        "qkv": ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        "attention_out": ("attention.out_lin",),
        "attention_out_norm": ("sa_layer_norm",),
        "mlp_in": ("ffn.lin1",),
        "mlp_out": ("ffn.lin2",),
        "mlp_out_norm": ("output_layer_norm",),
    },
    layer="transformer.layer.{}.",
    prefixes=("distilbert.",),
)


def _mask_parts(hidden: str, norm: str, output: str, bias: str) -> Parts:
    return {
        "head_in": (hidden,),
        "head_norm": (norm,),
        "head": (output,),
        "head_bias": (Parameter(bias),),
    }


@dataclass(frozen=True)
class EncoderFamily:
    naming: Naming
    mask_parts: Parts
    classifier_parts: Parts
    defaults: Mapping[str, Any]
    renamed: Mapping[str, str] = field(default_factory=dict)  # BERT's key → this family's
    fixed: Mapping[str, Any] = field(default_factory=dict)  # whatever the config says
    rectified: bool = False
    skips_padding: bool = False


FAMILIES = {
    "bert": EncoderFamily(
        BERT_NAMING,
        _mask_parts(
            "cls.predictions.transform.dense",
            "cls.predictions.transform.LayerNorm",
            "cls.predictions.decoder",
            "cls.predictions.bias",
        ),
        {"head_in": ("pooler.dense",), "head": ("classifier",)},
        BERT_DEFAULTS,
    ),
    "distilbert": EncoderFamily(
        DISTILBERT_NAMING,
        _mask_parts(
            "vocab_transform", "vocab_layer_norm", "vocab_projector", "vocab_projector.bias"
        ),
        {"head_in": ("pre_classifier",), "head": ("classifier",)},
        BERT_DEFAULTS | {"num_hidden_layers": 6},
        renamed={
            "hidden_size": "dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "intermediate_size": "hidden_dim",
            "hidden_act": "activation",
        },
        fixed={"type_vocab_size": 0, "layer_norm_eps": 1e-12},
        rectified=True,
    ),
    "roberta": EncoderFamily(
        BERT_NAMING,
        _mask_parts("lm_head.dense", "lm_head.layer_norm", "lm_head.decoder", "lm_head.bias"),
        {"head_in": ("classifier.dense",), "head": ("classifier.out_proj",)},
        BERT_DEFAULTS | {"vocab_size": 50265, "pad_token_id": 1},
        skips_padding=True,
    ),
}


def describe_bert(config: Config) -> EncoderSpec:
    family = config.choice("model_type", FAMILIES)
    own = {usual: config.get(key) for usual, key in family.renamed.items() if config.get(key)}
    config = config.with_defaults(family.defaults).with_values(own).with_values(family.fixed)
    for key, supported in FIXED.items():
        config.require(key, supported)
    width = config.size("hidden_size")
    heads = config.size("num_attention_heads")
    if width % heads:
        raise config.invalid("num_attention_heads", f"a divisor of {width}")
    head_width = width // heads
    attention = Attention(heads, heads, head_width, head_width**-0.5, qkv_bias=True, out_bias=True)
    dense = Dense(config.size("intermediate_size"), gated=False, bias=True)
    positions = config.size("max_position_embeddings", most=MOST_POSITIONS)
    padding = config.count("pad_token_id", positions - 2) if family.skips_padding else None
    head = _head(config, family)
    return EncoderSpec(
        family=config.get("model_type"),
        vocab_size=config.size("vocab_size"),
        width=width,
        layers=(LayerSpec(attention, dense),) * layer_count(config),
        max_context=positions if padding is None else positions - padding - 1,
        norm_epsilon=config.number("layer_norm_eps"),
        activation=config.choice("hidden_act", ACTIVATIONS),
        tied_head=isinstance(head, MaskHead),
        norm="layer",
        learned_positions=True,
        input_norms=False,
        output_norms=True,
        token_types=config.count("type_vocab_size"),
        padding_token=padding,
        head=head,
    )


def _head(config: Config, family: EncoderFamily) -> MaskHead | Classifier:
    classes = str(config.get("architectures", "ForMaskedLM"))
    if "ForMaskedLM" in classes or "ForPreTraining" in classes:
        config.require("tie_word_embeddings", True)
        return MaskHead()
    if "ForSequenceClassification" not in classes:
        advice = f"Use a {config.get('model_type')} that fills in masks or classifies whole texts."
        raise config.unsupported("architectures", advice)
    if config.get("problem_type") == "regression":
        raise config.unsupported("problem_type", "Its outputs are not probabilities of labels.")
    labels = _labels(config)
    several_may_hold = config.get("problem_type") == "multi_label_classification"
    return Classifier(labels, family.rectified, len(labels) > 1 and not several_may_hold)


def _labels(config: Config) -> tuple[str, ...]:
    named = config.section("id2label").values
    if not named:
        return tuple(f"LABEL_{n}" for n in range(config.size("num_labels", 2, MOST_LABELS)))
    if named.keys() != set(map(str, range(len(named)))):
        raise config.invalid("id2label", "a label for each number from 0 up")
    return tuple(str(named[str(n)]) for n in range(len(named)))


def bert_naming(spec: EncoderSpec) -> Naming:
    family = FAMILIES[spec.family]
    head = family.mask_parts if isinstance(spec.head, MaskHead) else family.classifier_parts
    return replace(family.naming, parts={**family.naming.parts, **head})
