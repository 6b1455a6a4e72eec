"""The decoder's operations in torch."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from glasschat.engine.backends.base import Pass
from glasschat.engine.backends.eager import attention, recurrence
from glasschat.engine.backends.eager.key_values import TorchKeyValues
from glasschat.engine.state.recurrent import RecurrentLayout
from glasschat.weights.layers import Activation, Attention, DeltaNet, Experts, Rotary
from glasschat.weights.spec import ModelSpec

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": functional.relu,
    "sigmoid": torch.sigmoid,
    # In bfloat16, a decay just under one would be one.
    "softplus": lambda x: functional.softplus(x.float()),
    "exp": torch.exp,
}


class TorchOperations:
    """Values are [token, width], or [sequence, token, width] in training, which has no cache."""

    def __init__(
        self,
        spec: ModelSpec,
        weights: Mapping[str, Tensor],
        work: Pass,
        layout: RecurrentLayout | None = None,
    ) -> None:
        self.spec = spec
        self.weights = weights
        self.work = work
        self.tapped: dict[str, Tensor] = {}
        self._layout = layout or RecurrentLayout(spec)
        self._edited = work.edited_taps()
        self._cos_sin: dict[Rotary, Tensor] = {}
        self._keys_and_values: dict[int, list[Tensor]] = {}  # by layer, then by span
        self._read_again = {mixer.cache_of for mixer in spec.attention_layers.values()}

    def constant(self, number: float) -> Tensor:
        return torch.tensor(float(number))

    def parameter(self, name: str) -> Tensor:
        return self.weights[f"{name}.weight"]

    def layer_embeddings(self) -> Tensor:
        return torch.from_numpy(self.work.layer_embeddings).to(self.parameter("final_norm").device)

    def norm(self, x: Tensor, name: str) -> Tensor:
        weight = self.parameter(name)
        epsilon = self.spec.norm_epsilon
        spans = x.unflatten(-1, (-1, len(weight))).float()
        if self.spec.norm == "rms":
            normed = functional.rms_norm(spans, weight.shape, weight, epsilon)
        else:
            bias = self.weights[f"{name}.bias"]
            normed = functional.layer_norm(spans, weight.shape, weight, bias, epsilon)
        return normed.flatten(-2).to(x.dtype)

    def normalise(self, x: Tensor, span: int, epsilon: float) -> Tensor:
        spans = x.unflatten(-1, (-1, span)).float()
        return functional.rms_norm(spans, [span], eps=epsilon).flatten(-2).to(x.dtype)

    def linear(self, x: Tensor, name: str) -> Tensor:
        product = functional.linear(x, self.parameter(name))
        bias = self.weights.get(f"{name}.bias")
        return product if bias is None else self.add(product, bias)

    def split(self, x: Tensor, widths: Sequence[int]) -> Sequence[Tensor]:
        return torch.split(x, list(widths), dim=-1)

    def activate(self, x: Tensor, activation: Activation) -> Tensor:
        return ACTIVATIONS[activation](x)

    def soft_cap(self, x: Tensor, cap: float) -> Tensor:
        return cap * torch.tanh(x / cap)

    def clamp(self, x: Tensor, low: float, high: float) -> Tensor:
        return x.clamp(low, high)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return (a + b).to(a.dtype)

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return (a * b).to(a.dtype)

    def rotate(self, x: Tensor, rotary: Rotary, head_width: int) -> Tensor:
        if rotary not in self._cos_sin:
            self._cos_sin[rotary] = torch.from_numpy(self.work.cos_sin(rotary)).to(x.device)
        cos, sin = self._cos_sin[rotary][:, None].chunk(2, dim=-1)
        pairs = len(rotary.frequencies)
        heads = x.unflatten(-1, (-1, head_width))
        a, b, rest = self.split(heads, [pairs, pairs, head_width - 2 * pairs])
        return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1).flatten(-2).to(x.dtype)

    def _attention(self, layer: int) -> Attention:
        mixer = self.spec.layers[layer].mixer
        assert isinstance(mixer, Attention)
        return mixer

    def remember(self, keys: Tensor, values: Tensor, layer: int) -> None:
        new = attention.by_head(torch.stack([keys, values]), self._attention(layer).head_width)
        self._keys_and_values[layer] = []
        for rows, span in self.work.rows_of_spans():
            both = new[..., rows, :]
            if isinstance(cache := span.key_values, TorchKeyValues):
                if not span.replay:
                    cache.write(layer, span.position, both)
                both = cache.read(layer, span.end)
            self._keys_and_values[layer].append(both)

    def attend(self, queries: Tensor, layer: int) -> Tensor:
        mixer = self._attention(layer)
        source = layer if mixer.cache_of is None else mixer.cache_of
        remembered = self._keys_and_values[source]
        if source not in self._read_again:
            del self._keys_and_values[source]
        sinks = self.parameter(f"{layer}.sinks") if mixer.sinks else None
        tapped = f"{layer}.scores" in self.work.taps
        results = []
        all_scores = []
        for (rows, span), (keys, values) in zip(self.work.rows_of_spans(), remembered, strict=True):
            own = attention.by_head(queries[..., rows, :], mixer.head_width)
            visible = attention.visible_positions(span, mixer.window).to(own.device)
            if mixer.cap or mixer.sinks or tapped:
                all_scores.append(attention.attention_scores(mixer, own, keys, visible))
                results.append(attention.weigh_values(all_scores[-1], values, sinks))
            else:
                results.append(attention.fused_attention(mixer, own, keys, values, visible))
        if tapped:
            longest = max(span.end for span in self.work.spans)
            padded = [functional.pad(s, (0, longest - s.shape[-1])) for s in all_scores]
            self.tapped[f"{layer}.scores"] = torch.cat(padded, -2).transpose(-2, -3)
        return torch.cat(results, -2).transpose(-2, -3).flatten(-2)

    def convolve(self, x: Tensor, layer: int) -> Tensor:
        weights = self.parameter(f"{layer}.convolution")
        place = self._layout.histories[layer]
        spans = self.work.rows_of_spans()
        result = torch.cat(
            [recurrence.convolve(x[rows], weights, span, place) for rows, span in spans]
        )
        return (result + self.weights.get(f"{layer}.convolution.bias", 0)).to(x.dtype)

    def delta_rule(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        decay: Tensor,
        strength: Tensor,
        layer: int,
    ) -> Tensor:
        mixer = self.spec.layers[layer].mixer
        assert isinstance(mixer, DeltaNet)
        results = []
        for rows, span in self.work.rows_of_spans():
            inputs = [x[rows] for x in (queries, keys, values, decay, strength)]
            results.append(recurrence.delta_rule(mixer, inputs, span, self._layout.matrices[layer]))
        return torch.cat(results).to(values.dtype)

    def route(self, scores: Tensor, experts: Experts) -> tuple[Tensor, Tensor]:
        chosen = scores.topk(experts.chosen).indices
        shares = scores.float().softmax(-1).gather(-1, chosen)
        return chosen, shares / shares.sum(-1, keepdim=True) if experts.normalised else shares

    def take(self, vector: Tensor, chosen: Tensor) -> Tensor:
        return vector[chosen]

    def expert_linear(self, x: Tensor, chosen: Tensor, name: str) -> Tensor:
        count, _ = self.spec.expert_counts(name)
        matrices = self.parameter(name).unflatten(0, (count, -1))
        inputs = x.reshape(len(x), -1, x.shape[-1]).expand(*chosen.shape, -1)
        result = x.new_empty(*chosen.shape, matrices.shape[1])
        for expert in chosen.unique().tolist():
            using = chosen == expert
            result[using] = functional.linear(inputs[using], matrices[expert])
        bias = self.weights.get(f"{name}.bias")
        return result if bias is None else self.add(result, bias.view(count, -1)[chosen])

    def weighted_sum(self, x: Tensor, shares: Tensor) -> Tensor:
        return (x * shares[..., None]).sum(-2).to(x.dtype)

    def outputs(self, x: Tensor) -> Tensor:
        return x[..., self.work.output_rows(), :]

    def tap(self, x: Tensor, name: str) -> Tensor:
        if name in self._edited:
            scales, shifts = self.work.scales_and_shifts(name, x.shape[-1])
            x = x * torch.from_numpy(scales).to(x) + torch.from_numpy(shifts).to(x)
        if name in self.work.taps:
            self.tapped[name] = x
        return x
