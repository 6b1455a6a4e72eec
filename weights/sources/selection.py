"""Which of a repository's or a folder's files make up the model that is wanted."""

import re
from collections.abc import Collection, Iterable
from enum import Flag, auto
from pathlib import PurePosixPath

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.formats import layout
from glasschat.weights.sources.names import HubModel, gguf_parts, gguf_stem, is_gguf


class Need(Flag):
    TOKENIZER = auto()
    WEIGHTS = auto()
    ADAPTER = auto()
    MODEL = TOKENIZER | WEIGHTS


# How the names of a model's draft heads and importance matrices begin.
COMPANIONS = ("mtp-", "dflash-", "eagle3-", "dspark-", "imatrix")


def gguf_models(names: Iterable[str]) -> list[str]:
    """Each model once, by its first file."""
    files = (name for name in names if is_gguf(name))
    return sorted({gguf_parts(name)[0] for name in files if not _is_companion(name)})


def _is_companion(name: str) -> bool:
    stem = gguf_stem(name).casefold()
    return "mmproj" in stem or stem.startswith(COMPANIONS)


def matching_ggufs(names: Iterable[str], wanted: str) -> list[str]:
    """`wanted` is a file's name, or a part of one, such as its quantisation."""
    models = gguf_models(names)
    if gguf_parts(wanted)[0] in models:
        return [gguf_parts(wanted)[0]]
    if "/" in wanted:
        return []
    ending = re.compile(rf"(^|[-._]){re.escape(gguf_stem(wanted))}$", re.IGNORECASE)
    starts = {
        name: ending.sub("", gguf_stem(name)) for name in models if ending.search(gguf_stem(name))
    }
    if not starts:  # such as gemma-4-E2B_q4_0-it
        inner = re.compile(rf"[-._]{re.escape(wanted)}[-.]", re.IGNORECASE)
        return [name for name in models if inner.search(gguf_stem(name))]
    # Q4_K_M means m-Q4_K_M and not m-UD-Q4_K_M. Between m-7B and m-13B it does not decide.
    return [
        name
        for name, start in starts.items()
        if not any(start != other and start.startswith(other) for other in starts.values())
    ]


def within(names: Iterable[str], subfolder: str) -> set[str]:
    """The names below a sub-folder, as seen from there."""
    prefix = f"{subfolder}/" if subfolder else ""
    return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}


def select_files(listing: Collection[str], wanted: HubModel, need: Need) -> list[str]:
    """The files to have, in the order to fetch them. An index stands for its shards too."""
    names = within(listing, wanted.subfolder)
    if wanted.subfolder and not names:
        raise CheckpointError(f"{wanted.repo} has no folder {wanted.subfolder}. Check the URL.")
    if _means_gguf(names, wanted, need):
        parts = gguf_parts(_choose_gguf(names, wanted))
        chosen = [_one_of([part], names, wanted) for part in parts]
    elif need is Need.ADAPTER or layout.is_adapter(names):
        chosen = [_one_of([layout.ADAPTER_CONFIG], names, wanted), *_optional(names)]
        chosen += layout.vocabulary_files(names)
        if need is not Need.TOKENIZER:
            chosen.append(_one_of(layout.ADAPTER_WEIGHTS, names, wanted))
    else:
        chosen = _folder_files(names, wanted, need)
    return [str(PurePosixPath(wanted.subfolder, name)) for name in chosen]


def _means_gguf(names: set[str], wanted: HubModel, need: Need) -> bool:
    if need is Need.ADAPTER:
        return False
    if wanted.gguf:
        return True
    if need is Need.TOKENIZER and layout.vocabulary_files(names):
        return False
    return bool(gguf_models(names)) and not (layout.has_weights(names) or layout.is_adapter(names))


def _optional(names: set[str]) -> list[str]:
    return [name for name in (layout.CONFIG, *layout.OPTIONAL_FILES) if name in names]


def _folder_files(names: set[str], wanted: HubModel, need: Need) -> list[str]:
    chosen = _optional(names)
    if Need.WEIGHTS in need:
        if not layout.has_weights(names):
            layout.check_weights_form(wanted.label, {name for name in names if "/" not in name})
        _one_of([layout.CONFIG], names, wanted)
    if Need.TOKENIZER in need:
        if not layout.vocabulary_files(names):
            raise layout.no_vocabulary(wanted.label, names)
        chosen += layout.vocabulary_files(names)
    if Need.WEIGHTS in need:
        chosen.append(_one_of(layout.WEIGHT_ENTRIES, names, wanted))
    return chosen


def _one_of(choices: Collection[str], names: set[str], wanted: HubModel) -> str:
    for name in choices:
        if name in names:
            return name
    raise CheckpointError(f"{wanted.label} has no {next(iter(choices))}. Choose another model.")


def _choose_gguf(names: set[str], wanted: HubModel) -> str:
    models = gguf_models(names)
    matches = matching_ggufs(names, wanted.gguf) if wanted.gguf else models
    if len(matches) == 1:
        return matches[0]
    stems = [gguf_stem(name) for name in matches or models]
    endings = [re.split(r"[-.]", stem)[-1] for stem in stems]
    offered = endings if len(set(endings)) == len(endings) else stems
    raise CheckpointError(
        f"Choose one of the GGUF files of {wanted.repo}, as {wanted.repo}:NAME or by its URL. "
        f"It has: {', '.join(offered) or 'none'}."
    )
