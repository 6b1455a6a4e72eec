"""Files that map names to tensors: safetensors, and torch's pickles."""

import json
import zipfile
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from glasschat.weights.errors import CheckpointError
from glasschat.weights.files import REPAIR, check_is_data
from glasschat.weights.tensors import DataFile, Stored, Tensor


def read_tensors(path: Path) -> dict[str, Tensor]:
    check_is_data(path)
    return _read_safetensors(path) if path.suffix == ".safetensors" else _read_pickle(path)


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        # The library checks the header against the file; it does not tell where tensors lie.
        with safe_open(path, "numpy", backend="pread"), path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start, data = file.tell(), DataFile(path)
    except (SafetensorError, OSError) as error:
        raise CheckpointError(f"{path} is truncated or damaged ({error}). {REPAIR}") from error
    header.pop("__metadata__", None)
    return {
        name: Stored(data, start + entry["data_offsets"][0], entry["dtype"], entry["shape"])
        for name, entry in header.items()
    }


class _Unpickled(Tensor):
    def __init__(self, values: Any) -> None:
        kind = str(values.dtype).removeprefix("torch.")
        self.dtype = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}.get(kind, kind)
        self._values, self.shape = values.detach(), tuple(values.shape)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        import torch

        rows = self._values[start:stop].clone()
        array: NDArray[Any] = (rows.view(torch.uint16) if self.dtype == "BF16" else rows).numpy()
        return array


def _read_pickle(path: Path) -> dict[str, Tensor]:
    import torch

    try:
        state = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        return {name: _Unpickled(v) for name, v in state.items() if isinstance(v, torch.Tensor)}
    except Exception as error:  # a damaged pickle can fail in any way at all
        raise CheckpointError(
            f"{path} is damaged, or holds code beside its weights, which glasschat never runs. "
            "Download it again, or save the weights as safetensors."
        ) from error
