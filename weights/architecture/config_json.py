"""A config.json, taken to mean what it means to transformers."""

import re
from typing import Any

from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.describe import describe
from glasschat.weights.architecture.families import FAMILIES, OPTIONAL_KEYS, WRAPPERS
from glasschat.weights.architecture.family import FULL, SLIDING, Family
from glasschat.weights.spec import ModelSpec

# Such as LlamaForSequenceClassification.
OTHER_TASK = re.compile(r"For(?!CausalLM|ConditionalGeneration)[A-Z]")
NOT_A_LANGUAGE_MODEL = "Use a causal language model: one that predicts the next token."
# transformers took over this family's own code, and its checkpoints still name that code.
CODE_IN_TRANSFORMERS = ("phi3",)
QUANTISATION_KEYS = ("quantization_config", "quantization")  # the second is MLX's
QUANTISATION_METHODS = ("mxfp4", "fp8")
# GPT-2 answers to these usual names too, and they outrank its own.
GPT2_SYNONYMS = (
    "hidden_size",
    "max_position_embeddings",
    "num_attention_heads",
    "num_hidden_layers",
)


def describe_config_json(whole: Config) -> ModelSpec:
    config = _text_model(whole)
    family = config.choice("model_type", FAMILIES)
    _check_class(whole, family)
    _check_quantisation(whole)
    _check_quantisation(config)
    # Configs get copied from one family to the next, so they carry keys that mean nothing.
    ignored = OPTIONAL_KEYS - family.optional_keys
    values = {key: value for key, value in config.values.items() if key not in ignored}
    if config.get("model_type") == "gpt2":
        values |= {family.renamed[key]: values[key] for key in GPT2_SYNONYMS if values.get(key)}
    return describe(Config(values | _rope_sections(config, family), config.file))


def code_notices(config: Config) -> tuple[str, ...]:
    if not _own_class(config) or config.get("model_type") in CODE_IN_TRANSFORMERS:
        return ()
    return (
        f"{config.file} names code of its own (auto_map), which is never run. "
        f"The model runs as a standard {config.get('model_type')}.",
    )


def check_has_head(config: Config) -> None:
    """For a checkpoint that stores no head: was it saved as something else?"""
    classes = str(config.get("architectures", ""))
    if classes and not re.search("CausalLM|LMHead|ConditionalGeneration", classes):
        raise config.unsupported("architectures", NOT_A_LANGUAGE_MODEL)


def _text_model(whole: Config) -> Config:
    model_type = whole.get("model_type")
    families = whole.choice("model_type", dict.fromkeys(FAMILIES, ()) | WRAPPERS)
    if not families:
        return whole
    text = whole.section("text_config")
    if len(families) == 1 or not text.get("model_type"):
        text = text.with_values({"model_type": families[0]})
    text.choice("model_type", dict.fromkeys(families))
    if model_type == "gemma3":
        text.require("final_logit_softcapping", None)  # engines disagree on whether it applies here
    if whole.get("tie_word_embeddings"):
        return text.with_values({"tie_word_embeddings": True})
    return text


def _own_class(config: Config) -> str:
    """The class of the checkpoint's own code that would run it, if there is one."""
    classes = config.section("auto_map")
    return str(classes.get("AutoModelForCausalLM", classes.get("AutoModel", "")))


def _check_class(config: Config, family: Family) -> None:
    if OTHER_TASK.search(str(config.get("architectures", ""))):
        raise config.unsupported("architectures", NOT_A_LANGUAGE_MODEL)
    own = _own_class(config).rpartition(".")[2]
    if own and own != family.class_name:
        raise config.with_values({"auto_map": own}).unsupported(
            "auto_map", "It needs its own code, which glasschat never runs. Use another model."
        )


def _check_quantisation(config: Config) -> None:
    for key in QUANTISATION_KEYS:
        value = config.get(key)
        method = value.get("quant_method") if isinstance(value, dict) else None
        if value is not None and method not in QUANTISATION_METHODS:
            raise config.unsupported(
                key, "Give -m the model that it was quantised from, or a GGUF file of that."
            )


def _rope_sections(config: Config, family: Family) -> dict[str, Any]:
    scaling = dict(config.section("rope_scaling").values)
    parameters = config.section("rope_parameters")
    if not parameters.values:
        parameters = Config(family.defaults).section("rope_parameters")
    if family.rope_by_layer_kind:
        # Each kind of layer has its own section, and `rope_scaling` adds to that of the full ones.
        # transformers may save keys beside the sections, and reads none of them.
        if parameters.values and not parameters.values.keys() & {FULL, SLIDING}:
            raise config.invalid("rope_parameters", "full_attention and sliding_attention")
        full = {**parameters.section(FULL).values, **scaling}
        sections = {**parameters.values, FULL: full}
        for kind in sections.keys() & {FULL, SLIDING}:
            rope = dict(Config(sections, config.file).section(kind).values)
            if rope.get("rope_type") != "proportional":
                rope.pop("partial_rotary_factor", None)
            sections[kind] = rope or {"rope_type": "default"}
        return {"rope_parameters": sections, "rope_scaling": None}
    rope = scaling or dict(parameters.values)
    if config.get("model_type") == "phi3" and rope.get("rope_type", rope.get("type")) == "yarn":
        rope["rope_type"] = "longrope"  # its name in the first Phi-3 configs
    if not family.optional_keys & {"partial_rotary_factor", "rotary_pct"}:
        rope.pop("partial_rotary_factor", None)
    return {"rope_parameters": rope, "rope_scaling": None}
