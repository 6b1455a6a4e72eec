"""A LoRA as the files that peft saves."""

from pathlib import Path

from safetensors.torch import save

from glasschat.engine.training.lora import SCALE, Lora
from glasschat.engine.training.saving import json_file
from glasschat.weights.architecture.families import FAMILIES, WRAPPERS
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.files import read_json
from glasschat.weights.formats import layout
from glasschat.weights.sources.names import snapshot_of

# What holds the layers in the class that transformers loads, where that is not "model."
LAYER_HOLDERS = {"gpt2": "transformer.", "gpt_neox": "gpt_neox."}
WRAPPED_LAYER_HOLDER = "model.language_model."
# Of these, AutoModelForCausalLM loads the text model alone.
UNWRAPPED = ("qwen3_5", "qwen3_5_moe")


def peft_files(lora: Lora, base: Checkpoint) -> dict[str, bytes]:
    folder = base.files[0].parent
    holder = _layer_holder(folder, base.spec.family)
    targets = []
    tensors = {}
    for matrix, modules in lora.modules.items():
        names = [holder + module.name for module in modules]
        targets += names
        for side in "AB":
            for name, factor in zip(names, lora.factors(matrix, side), strict=True):
                tensors[f"base_model.model.{name}.lora_{side}.weight"] = factor.detach().cpu()
    on_hub = snapshot_of(folder)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": on_hub.repo if on_hub else str(folder.absolute()),
        "revision": on_hub.revision if on_hub else None,
        "r": lora.rank,
        "lora_alpha": SCALE * lora.rank,
        "fan_in_fan_out": FAMILIES[base.spec.family].naming.layers_transposed,
        "inference_mode": True,
        # In full, since short names would also match experts, or a vision tower.
        "target_modules": targets,
    }
    return {
        layout.ADAPTER_CONFIG: json_file(config),
        layout.ADAPTER_WEIGHTS[0]: save(tensors, {"format": "pt"}),
    }


def _layer_holder(folder: Path, family: str) -> str:
    model_type = read_json(folder / layout.CONFIG).get("model_type")
    if model_type in WRAPPERS and model_type not in UNWRAPPED:
        return WRAPPED_LAYER_HOLDER
    return LAYER_HOLDERS.get(family, "model.")
