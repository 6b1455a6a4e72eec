"""The model in a checkpoint folder."""

from pathlib import Path

from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.config_json import (
    check_has_head,
    code_notices,
    describe_config_json,
)
from glasschat.weights.architecture.families import FAMILIES
from glasschat.weights.assembly import assemble
from glasschat.weights.contents import Contents, Weights
from glasschat.weights.files import read_json
from glasschat.weights.formats import layout
from glasschat.weights.formats.folder_with_encoder import (
    describe_with_encoder,
    has_encoder,
    read_with_encoder,
)
from glasschat.weights.formats.scaled_tensors import with_scales_applied
from glasschat.weights.formats.stored import check_all_read, read_stored, weight_paths
from glasschat.weights.spec import ModelSpec


def _read_config(folder: Path) -> Config:
    return Config(read_json(folder / layout.CONFIG), folder / layout.CONFIG)


def read_spec(folder: Path) -> ModelSpec:
    config = _read_config(folder)
    return describe_with_encoder(config) if has_encoder(config) else describe_config_json(config)


def read_folder(folder: Path) -> Weights:
    names = layout.names_in(folder)
    if not layout.has_weights(names):
        layout.check_weights_form(folder, names)
    config = _read_config(folder)
    if has_encoder(config):
        return read_with_encoder(folder, config)
    spec = describe_config_json(config)
    naming = FAMILIES[spec.family].naming
    files = weight_paths(folder)
    stored = with_scales_applied(read_stored(files, naming), config)
    if not spec.tied_head and naming.source_names("head.weight")[0] not in stored:
        check_has_head(config)
    contents = Contents(spec, naming, stored, files)
    tensors = assemble(contents)
    check_all_read(contents)
    return Weights(spec, tensors, files, notices=code_notices(config))
