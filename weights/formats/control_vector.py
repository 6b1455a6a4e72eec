"""Control vectors, in llama.cpp's GGUF format. `direction.N` joins the stream after layer N."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from xxhash import xxh3_64
lazy from gguf import GGUFWriter

from glasschat.weights.common.atomic import write_file
from glasschat.weights.common.errors import CheckpointError, UsageError
from glasschat.weights.files import begins_with
from glasschat.weights.formats.gguf_header import read_header
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import DataFile, Floats, Stored

ARCHITECTURE = "controlvector"
REMAKE = "Make one for this model with `glasschat steer`."
_DIRECTION = re.compile(r"direction\.([1-9]\d{0,3})", re.ASCII)


@dataclass(frozen=True, eq=False)
class ControlVector:
    directions: Mapping[int, Floats]  # by layer
    name: str = "a vector"
    family: str = ""  # of the model that it was made with

    @property
    def checksum(self) -> str:
        digest = xxh3_64()
        for layer, direction in sorted(self.directions.items()):
            digest.update(f"{layer}:".encode() + np.asarray(direction, "<f4").tobytes())
        return digest.hexdigest()

    def check(self, spec: ModelSpec) -> None:
        for layer, direction in self.directions.items():
            if np.shape(direction) != (spec.width,):
                raise UsageError(
                    f"{self.name} is {np.size(direction):,} wide, and this model's stream is "
                    f"{spec.width:,} wide, so it is another model's. {REMAKE}"
                )
            # llama.cpp lets a file reach one past the last layer, and adds that one nowhere.
            if not 0 <= layer <= len(spec.layers):
                raise UsageError(
                    f"{self.name} has a direction for layer {layer}, and this model's layers run "
                    f"from 0 to {len(spec.layers) - 1}, so it is another model's. {REMAKE}"
                )
            if not np.isfinite(direction).all():
                raise UsageError(f"{self.name} holds NaN or infinity. {REMAKE}")

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        if 0 in self.directions:
            raise UsageError("The file format has no place for layer 0. Leave that layer out.")
        with TemporaryDirectory() as folder:  # the writer takes only a path
            draft = Path(folder, "vector.gguf")
            writer = GGUFWriter(draft, ARCHITECTURE)
            writer.add_string(f"{ARCHITECTURE}.model_hint", self.family)
            writer.add_int32(f"{ARCHITECTURE}.layer_count", len(self.directions))
            for layer, direction in self.directions.items():
                writer.add_tensor(f"direction.{layer}", np.asarray(direction, np.float32))
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
            write_file(Path(path), draft.read_bytes(), overwrite=overwrite)


def read_control_vector(path: Path) -> ControlVector:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Name a control vector's .gguf file.")
    if not begins_with(path, b"GGUF"):
        raise CheckpointError(f"{path} is not a GGUF file, so it is no control vector. {REMAKE}")
    header = read_header(path)
    file = DataFile(path)
    directions = {}
    for name, (kind, shape, offset) in header.tensors.items():
        match = _DIRECTION.fullmatch(name)
        if match is None or kind != "F32" or len(shape) != 1:
            raise CheckpointError(
                f"{path} is no control vector: it has {name!r:.60}, where one has only rows of "
                f"F32 named direction.1 and up. {REMAKE}"
            )
        directions[int(match[1])] = Stored(file, offset, kind, shape).floats()
    if not directions:
        raise CheckpointError(f"{path} holds no direction. {REMAKE}")
    return ControlVector(directions, path.name)
