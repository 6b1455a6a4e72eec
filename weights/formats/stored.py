"""The tensors in a checkpoint folder, under the names that it gives them."""

import re
from collections.abc import Iterable
from pathlib import Path

from glasschat.weights.architecture.naming import Naming
from glasschat.weights.assembly import stored_names, unused_names
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.contents import Contents
from glasschat.weights.formats import layout
from glasschat.weights.formats.tensor_files import read_tensors, without_wrappers
from glasschat.weights.tensors import Tensor

# Stored, but of no effect on the next token: tables that follow from the config, and heads that
# only training uses.
IDLE_TENSORS = re.compile(
    r"(.*\.)?(rotary_emb\..*|(attn|attention)\.(bias|masked_bias)|position_ids|_extra_state)"
    r"|(v_head|value_head|multiple_choice_head|mtp)\..*"
)


def weight_paths(folder: Path) -> tuple[Path, ...]:
    return tuple(folder / name for name in layout.weight_files(folder))


def read_stored(files: tuple[Path, ...], naming: Naming) -> dict[str, Tensor]:
    stored: dict[str, Tensor] = {}
    for file in files:
        for stored_name, tensor in read_tensors(file).items():
            name = naming.without_prefix(without_wrappers(stored_name))
            if IDLE_TENSORS.fullmatch(name) or name.startswith(layout.MEDIA_MODULES):
                continue
            if name in stored:
                raise CheckpointError(
                    f"{file} holds a second tensor for {name!r:.100}. Save the model again."
                )
            stored[name] = tensor
    return stored


def check_all_read(contents: Contents, idle: Iterable[str] = ()) -> None:
    """A tensor that the decoder has no place for means a model that computes something else."""
    wanted = contents.spec.tensor_shapes()
    read = {source for name in wanted for source in stored_names(contents, name)}
    read |= unused_names(contents.spec, contents.naming).union(idle)
    for name in sorted(contents.stored.keys() - read):
        raise CheckpointError(
            f"The checkpoint in {contents.files[0].parent} holds {name!r:.100}, which is not "
            f"supported: a {contents.spec.family} model with its config has no such tensor. "
            "Check that the config and the weights belong together, or use another model."
        )
