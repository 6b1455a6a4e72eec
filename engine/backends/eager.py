"""The `torch` backend: each operation runs as it is called. The reference, and the GPU path."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from glasschat.engine.backends.base import LOGITS, Pass, Probe, read_vector
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Progress, Reporter
from glasschat.weights.spec import Activation, ModelSpec, Rotary
from glasschat.weights.tensors import Floats

CACHE_GROWTH = 256
ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}


class TorchOperations:
    """Values are [token, width], or [sequence, token, width] in training, which has no cache."""

    def __init__(
        self, spec: ModelSpec, weights: Mapping[str, Tensor], work: Pass, cache: list[Tensor] | None
    ) -> None:
        self.spec, self.weights, self.work, self.cache = spec, weights, work, cache
        self.probe = work.probe or Probe()
        self.tapped: dict[str, Tensor] = {}
        self._turns: dict[Rotary, Tensor] = {}

    def norm(self, x: Tensor, name: str) -> Tensor:
        weight, epsilon = self.weights[f"{name}.weight"], self.spec.norm_epsilon
        spans = x.unflatten(-1, (-1, len(weight))).float()
        if self.spec.norm == "rms":
            normed = functional.rms_norm(spans, weight.shape, weight, epsilon)
        else:
            bias = self.weights[f"{name}.bias"]
            normed = functional.layer_norm(spans, weight.shape, weight, bias, epsilon)
        return normed.flatten(-2).to(x.dtype)

    def linear(self, x: Tensor, name: str) -> Tensor:
        product = functional.linear(x, self.weights[f"{name}.weight"])
        bias = self.weights.get(f"{name}.bias")
        return product if bias is None else product + bias.to(x.dtype)

    def split(self, x: Tensor, widths: Sequence[int]) -> Sequence[Tensor]:
        return torch.split(x, list(widths), dim=-1)

    def rotate(self, x: Tensor, rotary: Rotary) -> Tensor:
        if rotary not in self._turns:
            self._turns[rotary] = torch.from_numpy(self.work.turns(rotary)).to(x.device)
        cos, sin = self._turns[rotary][:, None].chunk(2, dim=-1)
        pairs, width = len(rotary.frequencies), self.spec.head_width
        a, b, rest = self.split(x.unflatten(-1, (-1, width)), [pairs, pairs, width - 2 * pairs])
        return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1).flatten(-2).to(x.dtype)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, layer: int) -> Tensor:
        spec = self.spec
        q, k, v = (
            x.unflatten(-1, (-1, spec.head_width)).transpose(-2, -3)
            for x in (queries, keys, values)
        )
        if self.cache is not None:
            k, v = self._remember(self.cache, torch.stack([k, v]), layer).unbind()
        visible = self._visible(q.shape[-2], k.shape[-2], layer).to(q.device)
        if spec.attention_cap or f"{layer}.scores" in self.probe.taps:
            k, v = (x.repeat_interleave(spec.heads // spec.kv_heads, -3) for x in (k, v))
            scores = (q @ k.mT).float() * spec.attention_scale
            scores = self.soft_cap(scores, spec.attention_cap) if spec.attention_cap else scores
            scores = scores.masked_fill(~visible, -torch.inf)
            self.tap(scores.transpose(-2, -3), f"{layer}.scores")
            mixed: Tensor = scores.softmax(-1).to(v.dtype) @ v
        else:  # the same arithmetic, without ever holding all the scores
            batched_q, k, v = (x.reshape(-1, *x.shape[-3:]) for x in (q, k, v))
            mixed = functional.scaled_dot_product_attention(
                batched_q, k, v, attn_mask=visible, scale=spec.attention_scale, enable_gqa=True
            ).reshape(q.shape)
        return mixed.transpose(-2, -3).flatten(-2)

    def _remember(self, cache: list[Tensor], new: Tensor, layer: int) -> Tensor:
        start, stop = self.work.position, self.work.position + new.shape[-2]
        if len(cache) == layer:
            cache.append(new[:, :, :0])
        if (short := stop - cache[layer].shape[-2]) > 0:
            cache[layer] = functional.pad(cache[layer], (0, 0, 0, short + CACHE_GROWTH))
        if not self.work.replay:
            cache[layer][:, :, start:stop] = new
        return cache[layer][:, :, :stop]

    def _visible(self, queries: int, keys: int, layer: int) -> Tensor:
        """The queries are the last of the keys: the mask is aligned bottom right."""
        back = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
        visible = (back >= 0) & (back < (self.spec.layers[layer].window or keys))
        for position in self.probe.hidden:
            if position < keys:
                visible[:, position] = back[:, position] == 0
        return visible

    def activate(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.spec.activation](x)

    def soft_cap(self, x: Tensor, cap: float) -> Tensor:
        return cap * torch.tanh(x / cap)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def outputs(self, x: Tensor) -> Tensor:
        return x[..., x.shape[-2] - self.work.outputs :, :]

    def tap(self, x: Tensor, name: str) -> Tensor:
        if name in self.probe.masks:
            x = x * torch.from_numpy(self.probe.masks[name]).to(x)
        if name in self.probe.taps:
            self.tapped[name] = x
        return x


def open_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(
            f"The device {name!r} is not available to this build of torch. "
            "Leave --device out, to run on the CPU."
        ) from error
    return device


class TorchBackend:
    name = "torch"
    batch = 256

    def __init__(
        self, checkpoint: Checkpoint, precision: str, device: str, threads: int, report: Reporter
    ) -> None:
        torch.set_num_threads(threads)
        self.precision, self.threads = precision, threads
        self._spec, self._device = checkpoint.spec, open_device(device)
        # bfloat16 and not float16, which some families' activations overflow.
        self._dtype = torch.float32 if precision == "exact" else torch.bfloat16
        layers = len(self._spec.layers)
        self.cache_bytes_per_token = 2 * layers * self._spec.kv_width * self._dtype.itemsize
        self._weights: dict[str, Tensor] = {}
        matrices = self._spec.matrix_shapes()
        for number, (name, tensor) in enumerate(checkpoint.tensors.items()):
            report(Progress("Loading", number, len(checkpoint.tensors)))
            if len(tensor.shape) == 1:
                vector = read_vector(checkpoint, name)
                self._weights[name] = torch.from_numpy(vector).to(self._device)
            elif name.removesuffix(".weight") in matrices:
                matrix = torch.from_numpy(tensor.floats())
                self._weights[name] = matrix.to(self._device, self._dtype)

    @torch.inference_mode()
    def run(self, work: Pass, storage: list[Any]) -> dict[str, Floats]:
        ops = TorchOperations(self._spec, self._weights, work, storage)
        embeddings = torch.from_numpy(work.embeddings).to(self._device, self._dtype)
        ops.tapped[LOGITS] = work.program(ops, self._spec, embeddings)
        return {name: value.float().cpu().numpy() for name, value in ops.tapped.items()}
