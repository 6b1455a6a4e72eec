"""A model before its weights are here: the shapes and kinds of its tensors, with no values."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.contents import Weights
from glasschat.weights.data_file import DataFile
from glasschat.weights.files import read_json
from glasschat.weights.formats import layout
from glasschat.weights.formats.folder import read_spec
from glasschat.weights.formats.gguf_header import Header
from glasschat.weights.formats.gguf_model import check_kind, weights_in
from glasschat.weights.formats.gguf_repairs import repaired
from glasschat.weights.formats.scaled_tensors import MXFP4_GROUP, Mxfp4
from glasschat.weights.spec import EXPERT_MATRICES, part_of
from glasschat.weights.tensors import Stored, Tensor

# It is given a model's name and its outline, and raises to stop the download.
type Check = Callable[[str, Weights], None]


class _AbsentFile(DataFile):
    def __init__(self) -> None:
        self.path = Path()

    def read(self, offset: int, target: NDArray[Any]) -> NDArray[Any]:
        """Only rotary factors are read this early, and they have no bearing on any size."""
        target.fill(1)
        return target


def outline_folder(folder: Path) -> Weights:
    """From config.json. Floats are taken to have 16 bits, the fewest that they are kept in."""
    spec = read_spec(folder)
    quantisation = read_json(folder / layout.CONFIG).get("quantization_config") or {}
    coded_parts = EXPERT_MATRICES if quantisation.get("quant_method") == "mxfp4" else ()
    tensors: dict[str, Tensor] = {}
    for name, shape in spec.tensor_shapes().items():
        if part_of(name) in coded_parts and len(shape) == 2:
            tensors[name] = _absent_mxfp4(*shape)
        else:
            tensors[name] = Stored(_AbsentFile(), 0, "BF16", shape)
    return Weights(spec, tensors, files=())


def _absent_mxfp4(rows: int, columns: int) -> Tensor:
    groups = (1, rows, columns // MXFP4_GROUP)
    codes = Stored(_AbsentFile(), 0, "U8", (*groups, MXFP4_GROUP // 2))
    return Mxfp4(codes, Stored(_AbsentFile(), 0, "U8", groups))


def outline_gguf(parts: Sequence[Header]) -> Weights | None:
    """Refuses an unknown architecture. Other faults are left to be found in the whole file."""
    check_kind(parts[0])
    try:
        return weights_in([repaired(parts[0]), *parts[1:]], [_AbsentFile() for _ in parts])
    except CheckpointError:
        return None
