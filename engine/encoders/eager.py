"""The `torch` backend, for either half of a model with an encoder."""

from collections.abc import Mapping

import torch
from torch import Tensor

from glasschat.engine.backends.base import Pass
from glasschat.engine.backends.eager import attention
from glasschat.engine.backends.eager.backend import TorchBackend
from glasschat.engine.backends.eager.key_values import TorchKeyValues
from glasschat.engine.backends.eager.operations import TorchOperations
from glasschat.engine.encoders.passes import SourcedSpan, cross_tap
from glasschat.engine.encoders.positions import bias_by_offset
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.progress import Reporter
from glasschat.weights.spec import ModelSpec


class _Operations(TorchOperations):
    def __init__(
        self, spec: ModelSpec, weights: Mapping[str, Tensor], work: Pass, bias: Tensor | None
    ) -> None:
        super().__init__(spec, weights, work)
        self._bias = bias

    def attend(self, queries: Tensor, layer: int) -> Tensor:
        to_source = self.spec.kind == "encoder"
        return self._attend(queries, layer, f"{layer}.scores", self._bias, to_source=to_source)

    def attend_to_source(self, queries: Tensor, layer: int) -> Tensor:
        return self._attend(queries, layer, cross_tap(layer), None, to_source=True)

    def _attend(
        self, queries: Tensor, layer: int, tap: str, bias: Tensor | None, *, to_source: bool
    ) -> Tensor:
        mixer = self._attention(layer)
        results = []
        for rows, span in self.work.rows_of_spans():
            assert isinstance(span, SourcedSpan)
            cache = span.source.key_values if to_source else span.key_values
            length = len(span.source.ids) if to_source else span.end
            assert isinstance(cache, TorchKeyValues)
            keys, values = cache.read(layer, length)
            offsets = torch.arange(length) - torch.tensor(span.positions)[:, None]  # [query, key]
            visible = ((offsets <= 0) | to_source).to(keys.device)
            own = attention.by_head(queries[rows], mixer.head_width)
            scores = attention.attention_scores(mixer, own, keys, visible)
            if bias is not None:
                scores += bias[:, offsets + bias.shape[1] // 2]
            if tap in self.work.taps:  # such a pass has one span
                self.tapped[tap] = scores.transpose(0, 1)
            results.append(attention.weigh_values(scores, values, sinks=None))
        return torch.cat(results, 1).transpose(0, 1).flatten(1)


class TorchHalf(TorchBackend):
    def __init__(self, half: Checkpoint, device: str, threads: int, report: Reporter) -> None:
        super().__init__(half, "exact", device, threads, report)
        bias = bias_by_offset(half)
        self._bias = None if bias is None else torch.from_numpy(bias).to(self._device)

    def _operations(self, work: Pass) -> TorchOperations:
        return _Operations(self._spec, self._weights, work, self._bias)
