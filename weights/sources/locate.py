"""From what the user typed to a folder or a GGUF file on this machine."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.common.progress import Reporter
from glasschat.weights.formats import layout
from glasschat.weights.sources import hub_cache
from glasschat.weights.sources.catalogue import find_listed, find_offline
from glasschat.weights.sources.names import (
    HubModel,
    local_path,
    not_a_model,
    parse_hub_id,
    short_name,
)
from glasschat.weights.sources.selection import Need, gguf_models
lazy from glasschat.weights.sources.hub import HubUnavailableError, Repository
lazy from glasschat.weights.sources.outline import Check

# How long to wait for the hub where the model could run without its answer.
BRIEF_LOOKUP_SECONDS = 5


class Located(NamedTuple):
    place: Path  # a folder, or what the GGUF readers take
    name: str
    notices: tuple[str, ...] = ()


def locate(
    model: str | Path,
    need: Need,
    revision: str | None,
    report: Reporter,
    check: Check | None = None,
) -> Located:
    if path := local_path(model):
        place = _within(path, need)
        return Located(place, short_name(place))
    if isinstance(model, Path):
        raise not_a_model(model)
    wanted = find_listed(model) or parse_hub_id(model)
    if isinstance(wanted, Path):
        return Located(wanted, model)
    return _from_hub(wanted._replace(revision=revision or wanted.revision), need, report, check)


def locate_offline(model: str) -> Path | None:
    """The model's folder or GGUF file, or None for a model on the hub that is not downloaded."""
    if path := local_path(model):
        return _within(path, Need.MODEL)
    wanted = find_listed(model) or parse_hub_id(model)
    if isinstance(wanted, Path):
        return wanted
    cached = find_offline(wanted)
    return cached.place if cached else None


def _within(path: Path, need: Need) -> Path:
    """The path itself, or the one GGUF model in a folder that has no other."""
    if not path.is_dir():
        if need is Need.ADAPTER:
            raise CheckpointError(
                f"{path} is not supported as an adapter. Name the folder that peft saved, "
                f"with its {layout.ADAPTER_CONFIG}."
            )
        if path.suffix in (".safetensors", ".json", ".model"):
            raise CheckpointError(
                f"{path} is not one of the files that a checkpoint is read from, such as "
                "model.safetensors or tokenizer.json. Rename it, and name its folder."
            )
        return path
    names = layout.names_in(path)
    models = gguf_models(names)
    if need is Need.ADAPTER or not models or layout.has_weights(names) or layout.is_adapter(names):
        return path
    if need is Need.TOKENIZER and layout.vocabulary_files(names):
        return path
    if len(models) > 1:
        raise CheckpointError(f"{path} holds several models. Name one of: {', '.join(models)}.")
    return path / models[0]


def _from_hub(wanted: HubModel, need: Need, report: Reporter, check: Check | None) -> Located:
    name = short_name(wanted)
    cached = hub_cache.find_current(wanted, need)
    if cached and cached.lacking:
        return _completed(wanted, cached, need, report)
    if cached and not cached.presumed:
        return Located(cached.place, name)
    if need is Need.TOKENIZER and hub_cache.metadata_path(wanted).exists():
        return Located(hub_cache.metadata_path(wanted), name)
    try:
        return Located(Repository(wanted, report).download(need, check), name)
    except HubUnavailableError:
        earlier = cached or hub_cache.find_earlier(wanted, need)
        if earlier is None:
            raise
    return _earlier_download(wanted, earlier)


def _earlier_download(wanted: HubModel, earlier: hub_cache.Cached) -> Located:
    notice = (
        f"The newest files of {wanted.repo} could not be fetched. "
        f"This is an earlier download: {earlier.place}"
    )
    return Located(earlier.place, short_name(wanted), (notice,))


def _completed(wanted: HubModel, cached: hub_cache.Cached, need: Need, report: Reporter) -> Located:
    """With the small files that another tool left out, or else the fullest copy that is here."""
    with suppress(HubUnavailableError):
        _fetch_the_rest(wanted, cached, need, report)
        return Located(cached.place, short_name(wanted))
    earlier = hub_cache.find_earlier(wanted, need)
    lacking = {Path(name).name for name in cached.lacking}
    if earlier and not earlier.lacking and lacking & layout.names_in(earlier.place):
        return _earlier_download(wanted, earlier)
    notice = (
        f"{wanted.repo} runs from the cache, which has no {' or '.join(cached.lacking)}. "
        "Hugging Face could not be asked for them."
    )
    return Located(cached.place, short_name(wanted), (notice,))


def _fetch_the_rest(
    wanted: HubModel, cached: hub_cache.Cached, need: Need, report: Reporter
) -> None:
    repository = Repository(wanted, report, BRIEF_LOOKUP_SECONDS)
    if repository.commit not in (None, cached.snapshot.name):
        # The branch has moved on. Its files would not belong with the weights that are here.
        pinned = wanted._replace(revision=cached.snapshot.name)
        repository = Repository(pinned, report, BRIEF_LOOKUP_SECONDS)
    for name in hub_cache.small_files_lacking(cached.snapshot, repository.files, wanted, need):
        repository.fetch(name)
    hub_cache.remember_listing(cached.snapshot, repository.files)
