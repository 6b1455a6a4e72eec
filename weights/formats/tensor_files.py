"""Files that map names to tensors: safetensors, and torch's pickles."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
lazy import torch

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.data_file import DataFile
from glasschat.weights.files import REPAIR, check_is_data
from glasschat.weights.tensors import Stored, Tensor

# What torch.compile and the wrappers for parallel training put into a module's name.
WRAPPERS = frozenset({"_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"})
BYTE_TYPES = ("U8", "F8_E4M3")


def read_tensors(path: Path) -> dict[str, Tensor]:
    check_is_data(path)
    return _read_safetensors(path) if path.suffix == ".safetensors" else _read_pickle(path)


def without_wrappers(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        # The library checks the header against the file; it does not tell where tensors lie.
        with safe_open(path, "numpy", backend="pread"), path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
            data = DataFile(path)
    except (SafetensorError, OSError) as error:
        raise CheckpointError(f"{path} is truncated or damaged ({error}). {REPAIR}") from error
    header.pop("__metadata__", None)
    tensors: dict[str, Tensor] = {}
    for name, entry in header.items():
        kind = _Bytes if entry["dtype"] in BYTE_TYPES else Stored
        offset = start + entry["data_offsets"][0]
        tensors[name] = kind(data, offset, entry["dtype"], entry["shape"])
    return tensors


class _Bytes(Stored):
    """Codes, which mean nothing without the scales in another tensor."""

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        row = self.shape[1:]
        offset = self._offset + start * math.prod(row)
        return self._file.read(offset, np.empty((stop - start, *row), np.uint8))


class _Unpickled(Tensor):
    def __init__(self, values: Any, mapped_from: DataFile) -> None:
        self._mapped_from = mapped_from
        kind = str(values.dtype).removeprefix("torch.")
        self.dtype = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}.get(kind, kind)
        self._values = values.detach()
        self.shape = tuple(values.shape)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        self._check_file()  # to touch the mapping of a shortened file would end the process
        rows = self._values[start:stop].clone()
        self._check_file()
        array: NDArray[Any] = (rows.view(torch.uint16) if self.dtype == "BF16" else rows).numpy()
        return array

    def _check_file(self) -> None:
        self._mapped_from.check_unchanged()


def _read_pickle(path: Path) -> dict[str, Tensor]:
    mapped_from = DataFile(path)
    if not zipfile.is_zipfile(path):  # torch no longer reads these for their weights only
        raise CheckpointError(
            f"{path} is damaged, or is a plain pickle as before PyTorch 1.6. That may hold code, "
            "which glasschat never runs. Download it again, or save the weights as safetensors."
        )
    try:
        state = torch.load(path, "cpu", weights_only=True, mmap=True)
        return {
            str(name): _Unpickled(values, mapped_from)
            for name, values in state.items()
            if isinstance(values, torch.Tensor)
        }
    except Exception as error:  # a damaged pickle can fail in any way at all
        raise CheckpointError(
            f"{path} is damaged, or holds code beside its weights, which glasschat never runs. "
            "Download it again, or save the weights as safetensors."
        ) from error
