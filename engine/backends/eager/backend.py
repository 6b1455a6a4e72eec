"""The `torch` backend, as the engine sees it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from glasschat.engine.backends.base import LOGITS, Pass
from glasschat.engine.backends.eager.key_values import TorchKeyValues
from glasschat.engine.backends.eager.operations import TorchOperations
from glasschat.engine.backends.lookup import read_vector
from glasschat.engine.state.key_values import KeyValues
from glasschat.engine.state.recurrent import RecurrentLayout, StatePool
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Progress, Reporter
from glasschat.weights.tensors import Floats, widen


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


def load_tensors(
    checkpoint: Checkpoint,
    type_of: Callable[[str], torch.dtype],
    device: torch.device,
    report: Reporter,
) -> dict[str, Tensor]:
    """`type_of` is asked about each matrix. The small tensors are float32."""
    weights = {
        name: torch.from_numpy(read_vector(checkpoint, name)).to(device)
        for name in checkpoint.spec.vector_names()
    }
    matrices = checkpoint.spec.matrix_shapes()
    for number, (name, shape) in enumerate(matrices.items()):
        report(Progress("Loading", number, len(matrices)))
        matrix = torch.empty(shape, dtype=type_of(name), device=device)
        for first, rows in checkpoint.tensors[f"{name}.weight"].bands():
            matrix[first : first + len(rows)] = torch.from_numpy(widen(rows))
        weights[f"{name}.weight"] = matrix
    return weights


class TorchBackend:
    batch = 256
    takes_trees = False

    def __init__(
        self, checkpoint: Checkpoint, precision: str, device: str, threads: int, report: Reporter
    ) -> None:
        torch.set_num_threads(threads)
        self.precision = precision
        self.threads = threads
        self._spec = spec = checkpoint.spec
        self._device = open_device(device)
        # bfloat16 and not float16, which some families' activations overflow.
        self._dtype = torch.float32 if precision == "exact" else torch.bfloat16
        self.cache_bytes_per_token = spec.cached_values_per_token * self._dtype.itemsize
        zeros = partial(torch.zeros, device=self._device)
        self.state_pool = StatePool[Tensor](RecurrentLayout(spec), zeros)
        self._weights = load_tensors(checkpoint, lambda _: self._dtype, self._device, report)

    def new_key_values(self) -> TorchKeyValues:
        return TorchKeyValues()

    def cached_values(self, key_values: KeyValues, layer: int, stop: int) -> Floats:
        assert isinstance(key_values, TorchKeyValues)
        source = self._spec.attention_layers[layer].cache_of
        values = key_values.read(layer if source is None else source, stop)[1]
        return values.float().cpu().numpy()

    def _operations(self, work: Pass) -> TorchOperations:
        return TorchOperations(self._spec, self._weights, work, self.state_pool.layout)

    @torch.inference_mode()
    def run(self, work: Pass) -> dict[str, Floats]:
        ops = self._operations(work)
        embeddings = torch.from_numpy(work.embeddings).to(self._device, self._dtype)
        ops.tapped[LOGITS] = work.program(ops, self._spec, embeddings)
        return {name: value.float().cpu().numpy() for name, value in ops.tapped.items()}
