"""PEFT's LoRA adapters, merged into the weights as they are read."""

import re
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from glasschat.weights import assembly
from glasschat.weights.architecture.families import FAMILIES
from glasschat.weights.architecture.naming import Parameter
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.formats.adapted_tensors import PlusProduct, Rescaled, Residual, WithRows
from glasschat.weights.formats.adapter_config import ADVICE, SUBTRACTING_STARTS, AdapterConfig
from glasschat.weights.formats.layout import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    MEDIA_MODULES,
    first_present,
)
from glasschat.weights.formats.tensor_files import read_tensors, without_wrappers
from glasschat.weights.layers import DeltaNet
from glasschat.weights.spec import EXPERT_MATRICES, ModelSpec, layer_of, part_of
from glasschat.weights.tensors import Floats, InMemory, Sliced, Tensor

# A tensor's name is that of its module, then its role there.
TENSOR_NAME = re.compile(
    r"(?:base_model\.model\.)?(?P<module>.+?)\."
    r"(?P<role>weight|bias|(?:lora_|base_layer|original_module|modules_to_save|token_adapter).*)"
)
# Where peft keeps the base model's own tensor in a module that it wraps.
BASE_HOLDERS = ("base_layer", "original_module", "token_adapter.base_layer")
TRAINED_TOKENS = "token_adapter.trainable_tokens_delta"
# Parts that are not plain linear modules or norms.
FIXED_PARTS = (*EXPERT_MATRICES, "convolution")
FIXED_MODULES = re.compile(
    r".*\.(experts(\..*)?|block_sparse_moe\.(input|output)_linear|conv1d|conv\.conv)"
)
# A matrix → the block of a layer that holds it, and that block's switch for a bias.
BIAS_SWITCHES = {
    "qkv": ("mixer", "qkv_bias"),
    "attention_out": ("mixer", "out_bias"),
    "mlp_in": ("dense", "bias"),
    "mlp_out": ("dense", "bias"),
}


@dataclass
class _Module:
    """What an adapter holds for one of the model's modules."""

    name: str = ""  # in full, as the config's patterns match it
    tensors: dict[str, Tensor] = field(default_factory=dict)  # by role
    used: set[str] = field(default_factory=set)

    def take(self, *roles: str) -> Tensor | None:
        """The first that is there of several roles that mean the same."""
        self.used.update(roles)
        return next((self.tensors[role] for role in roles if role in self.tensors), None)


def _module_name(tensor_name: str) -> str:
    return tensor_name.rpartition(".")[0]


class Adapter:
    def __init__(self, folder: Path, spec: ModelSpec) -> None:
        self._config = AdapterConfig(folder)
        self._file = folder / first_present(folder, ADAPTER_WEIGHTS)
        self._spec = spec
        self._family = FAMILIES[spec.family]
        self._naming = self._family.naming
        self._modules = self._read_modules()
        self.files = (folder / ADAPTER_CONFIG, self._file)

    def merge(self, base: dict[str, Tensor]) -> tuple[ModelSpec, dict[str, Tensor]]:
        """The model with the adapter in it. It may have gained biases and tokens."""
        spec = self._with_added_biases()
        tensors = {}
        for name, shape in spec.tensor_shapes().items():
            tensor = base.get(name) or InMemory(np.zeros(shape, np.float32))
            tensors[name] = self._adapt(name, tensor)
        for module in self._modules.values():
            for role in module.tensors.keys() - module.used:
                raise self._misfit(f"{module.name}.{role}")
        self._check_nothing_lost()
        tables_kept = all(tensors[name] is base[name] for name in assembly.TIED_TO)
        size = self._resize_vocabulary(tensors)
        return replace(spec, vocab_size=size, tied_head=spec.tied_head and tables_kept), tensors

    def _read_modules(self) -> dict[str, _Module]:
        modules: dict[str, _Module] = {}
        unused = {_module_name(name) for name in assembly.unused_names(self._spec, self._naming)}
        for stored_name, tensor in read_tensors(self._file).items():
            match = TENSOR_NAME.fullmatch(without_wrappers(stored_name))
            if not match:
                raise self._misfit(stored_name)
            source = self._naming.without_prefix(match["module"])
            if FIXED_MODULES.fullmatch(source):
                raise self._unsupported(match["module"], "experts or a convolution")
            if not source.startswith(MEDIA_MODULES) and source not in unused:
                assembly.check_precision(tensor, f"In {self._file}, {stored_name}")
                role = match["role"].replace(".default", "")  # peft's name for a sole adapter
                modules.setdefault(source, _Module(match["module"])).tensors[role] = tensor
        if not modules:
            raise CheckpointError(
                f"{self._file} holds nothing for a language model. Save it again."
            )
        return modules

    def _check_nothing_lost(self) -> None:
        """What the config says was trained must be in the file."""
        modules = set(chain.from_iterable(map(self._module_names, self._spec.tensor_shapes())))
        if self._config.get("ensure_weight_tying"):
            modules -= set(self._naming.parts["head"])
        for name in sorted(modules - self._modules.keys()):
            if self._config.trains_a_copy(name):
                raise self._disagreement("modules_to_save", _Module(name))
        trained = any(TRAINED_TOKENS in module.tensors for module in self._modules.values())
        if self._config.get("trainable_token_indices") and not trained:
            raise self._disagreement("trainable_token_indices", _Module("the embedding"))

    def _module_names(self, name: str) -> list[str]:
        """The modules that hold one of our tensors, if an adapter can change it."""
        part = part_of(name)
        if part in FIXED_PARTS or isinstance(self._naming.parts[part][0], Parameter):
            return []
        return list(map(_module_name, assembly.source_names(name, self._spec, self._naming)))

    def _modules_of(self, name: str) -> list[_Module]:
        return [self._modules.get(module) or _Module() for module in self._module_names(name)]

    def _with_added_biases(self) -> ModelSpec:
        layers = list(self._spec.layers)
        for name in self._spec.matrix_shapes():
            if any("lora_B.bias" in m.tensors for m in self._modules_of(f"{name}.weight")):
                number, _, part = name.rpartition(".")
                if part not in BIAS_SWITCHES:
                    raise self._config.unsupported("lora_bias", f"The {part} can take no bias.")
                block, switch = BIAS_SWITCHES[part]
                layer = layers[int(number)]
                biased = replace(getattr(layer, block), **{switch: True})
                layers[int(number)] = replace(layer, **{block: biased})
        return replace(self._spec, layers=tuple(layers))

    def _adapt(self, name: str, tensor: Tensor) -> Tensor:
        modules = self._modules_of(name)
        if name in assembly.TIED_TO:
            return self._adapt_table(name, modules[0], tensor)
        if not any(module.tensors for module in modules):
            return tensor
        self._check_head_order(name, modules)
        parts = assembly.split(tensor, name, self._spec, self._naming)
        adapted = [self._adapt_part(name, *pair) for pair in zip(modules, parts, strict=True)]
        return assembly.join(adapted, name, self._spec, self._naming)

    def _check_head_order(self, name: str, modules: list[_Module]) -> None:
        if part_of(name) not in ("delta_in", "delta_rates", "delta_out"):
            return
        mixer = self._spec.layers[layer_of(name)].mixer
        assert isinstance(mixer, DeltaNet)
        if mixer.tiled and 1 < mixer.key_heads < mixer.value_heads:
            changed = next(module.name for module in modules if module.tensors)
            raise self._unsupported(changed, "the reordered DeltaNet heads of a GGUF file")

    def _adapt_part(self, name: str, module: _Module, base: Tensor) -> Tensor:
        kind = name.rpartition(".")[2]
        saved = self._trained_copy(module, kind) or self._saved_base(module, kind)
        if saved:
            saved = assembly.upright(saved, name, self._naming)
            self._check_shape(module, saved, base.shape)
            base = saved
        if saved and name.endswith("norm.weight"):
            # A GGUF file's norms have the family's offset in them, and the adapter's do not.
            in_folder = replace(self._spec, norm_offset=self._family.traits.get("norm_offset", 0))
            offset = in_folder.offset_of(name) - self._spec.offset_of(name)
            return InMemory(saved.floats() + np.float32(offset))
        if kind == "weight":
            return self._add_lora(module, base, is_original=not saved)
        if added := module.take("lora_B.bias"):
            self._check_shape(module, added, base.shape)
            return InMemory(base.floats() + added.floats() * self._config.scale(module.name))
        return base

    def _adapt_table(self, name: str, module: _Module, base: Tensor) -> Tensor:
        """The embedding or the head. Tied, they share a base, and each has changes of its own."""
        (twin,) = self._modules_of(assembly.TIED_TO[name]) if self._spec.tied_head else [_Module()]
        own_base = self._saved_base(module, "weight")
        copy = self._trained_copy(module, "weight")
        if name == "head.weight" and self._config.get("ensure_weight_tying"):
            copy = copy or self._trained_copy(twin, "weight")
        saved = copy or own_base or self._saved_base(twin, "weight")
        if saved:
            holder = module if copy or own_base else twin
            self._check_shape(holder, saved, (*saved.shape[:1], self._spec.width))
        table = saved or base
        if TRAINED_TOKENS in module.tensors:
            table = self._with_trained_tokens(module, table)
        elif TRAINED_TOKENS in twin.tensors and name == "head.weight":
            table = self._with_trained_tokens(twin, table)
        subtracts = self._config.start in SUBTRACTING_STARTS and "lora_A.weight" in module.tensors
        if subtracts and self._spec.tied_head and not saved:
            raise self._config.unsupported("init_lora_weights", f"Not on a tied head. {ADVICE}")
        return self._add_lora(module, table, is_original=not saved)

    def _trained_copy(self, module: _Module, kind: str) -> Tensor | None:
        """A tensor of `modules_to_save`. It was trained apart from any that it was tied to."""
        if self._config.trains_a_copy(module.name) or f"modules_to_save.{kind}" in module.tensors:
            module.used.add(f"original_module.{kind}")
            return module.take(kind, f"modules_to_save.{kind}")
        return None

    def _saved_base(self, module: _Module, kind: str) -> Tensor | None:
        """The base model's tensor as training had it: resized, or with its bias trained."""
        roles = [f"{holder}.{kind}" for holder in BASE_HOLDERS]
        if not self._config.trains_a_copy(module.name):
            roles.append(kind)
        return module.take(*roles)

    def _with_trained_tokens(self, module: _Module, table: Tensor) -> Tensor:
        tokens = self._config.trained_tokens(module.name)
        module.used.add(TRAINED_TOKENS)
        rows = module.tensors[TRAINED_TOKENS]
        self._check_shape(module, rows, (len(tokens), self._spec.width))
        patched = WithRows(table, tokens, rows.floats())
        added = {token for token in tokens if token >= table.shape[0]}
        if patched.shape[0] > table.shape[0] + len(added):
            raise self._lacks_rows(module.name)
        return patched

    def _add_lora(self, module: _Module, base: Tensor, *, is_original: bool) -> Tensor:
        if "lora_embedding_A" in module.tensors:
            if self._config.get("use_dora"):
                raise self._config.unsupported("use_dora", f"Not on an embedding. {ADVICE}")
            # An embedding's factors are stored the other way round.
            down, up = self._factors(module, "lora_embedding_{}", base.shape[::-1])
            return PlusProduct(base, up.T * self._config.scale(module.name), down.T)
        if "lora_A.weight" not in module.tensors:
            return base
        up, down = self._factors(module, "lora_{}.weight", base.shape)
        scale = self._config.scale(module.name)
        if is_original and self._config.start in SUBTRACTING_STARTS:
            base = Residual(base, self._config.start, len(down), scale)
        merged = PlusProduct(base, up * scale, down)
        if not self._config.get("use_dora"):
            return merged
        lengths = module.take("lora_magnitude_vector", "lora_magnitude_vector.weight")
        if not lengths:
            raise self._disagreement("use_dora", module)
        self._check_shape(module, lengths, base.shape[:1])
        return Rescaled(merged, lengths.floats())

    def _factors(self, module: _Module, role: str, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
        """B and A, once they are seen to agree with the config and to multiply to `shape`."""
        b, a = (module.take(role.format(side)) for side in "BA")
        if not b or not a or len(shape) != 2:
            raise self._misfit(module.name)
        tied_in = self._config.get("ensure_weight_tying") and not re.search(r"\.\d+\.", module.name)
        if not tied_in and (key := self._config.excluding_key(module.name)):
            raise self._disagreement(key, module)
        rank = self._config.rank(module.name)
        if a.shape[:1] != (rank,):
            raise self._disagreement("r or rank_pattern", module)
        self._check_shape(module, b, (shape[0], rank))
        self._check_shape(module, a, (rank, shape[1]))
        return b.floats(), a.floats()

    def _resize_vocabulary(self, tensors: dict[str, Tensor]) -> int:
        """Training may have added tokens, or dropped the rows that pad the vocabulary."""
        sizes = {tensors[name].shape[0] for name in assembly.TIED_TO} - {self._spec.vocab_size}
        size = max(sizes, default=self._spec.vocab_size)
        for name in assembly.TIED_TO:
            if tensors[name].shape[0] < size:
                raise self._lacks_rows(self._naming.source_names(name)[0])
            if tensors[name].shape[0] > size:
                tensors[name] = Sliced(tensors[name], 0, size)
        return size

    def _check_shape(self, module: _Module, tensor: Tensor, shape: tuple[int, ...]) -> None:
        if tensor.shape != shape:
            raise self._misfit(
                f"{module.name} ({list(tensor.shape)} where {list(shape)} is needed)"
            )

    def _misfit(self, name: str) -> CheckpointError:
        base = self._config.get("base_model_name_or_path")
        named = f" ({base!s:.200})" if base else ""
        return CheckpointError(
            f"In {self._file}, {name:.200} does not fit this model. Load the adapter on the model "
            f"that it was trained from{named}, or merge it with peft and load the result."
        )

    def _unsupported(self, module: str, what: str) -> CheckpointError:
        return CheckpointError(
            f"{self._file} changes {module:.200}. An adapter on {what} is not supported. {ADVICE}"
        )

    def _disagreement(self, key: str, module: _Module) -> CheckpointError:
        return CheckpointError(
            f"In {self._config.file}, {key} does not agree with the tensors of {module.name} in "
            f"{self._file.name}. Use the config that was saved with them."
        )

    def _lacks_rows(self, name: str) -> CheckpointError:
        return CheckpointError(
            f"{self._file} adds tokens, but lacks their rows of {name}. "
            "Save the adapter again with save_embedding_layers=True."
        )
