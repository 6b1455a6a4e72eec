"""Finding an adapter together with the model that it goes on."""

from contextlib import suppress
from pathlib import Path

from glasschat.weights.common.errors import CheckpointError, UsageError, quoted
from glasschat.weights.common.progress import Reporter
from glasschat.weights.files import read_json
from glasschat.weights.formats import layout
from glasschat.weights.sources.locate import Located, locate
from glasschat.weights.sources.names import local_path, parse_hub_id, snapshot_of
from glasschat.weights.sources.selection import Need
lazy from glasschat.weights.sources.outline import Check


def base_model(folder: Path) -> str:
    """What the adapter in `folder` was trained from, as --model takes it."""
    file = folder / layout.ADAPTER_CONFIG
    config = read_json(file)
    named = config.get("base_model_name_or_path")
    if not named or not isinstance(named, str):
        raise CheckpointError(
            f"{file} names no base model. Give one with -m, and this as --adapter."
        )
    # A relative path is from where training ran, which is often beside the adapter.
    if path := local_path(named) or local_path(folder.absolute().parent / named):
        return str(path)
    if cached := snapshot_of(named):  # in the cache of the machine that trained it
        return f"{cached.repo}@{cached.revision}"
    with suppress(CheckpointError):
        parse_hub_id(named)
        return f"{named}@{config['revision']}" if config.get("revision") else named
    raise CheckpointError(
        f"{file} names the base model {quoted(named):.200}, which is not on this machine. "
        "Give its place with -m, and the adapter as --adapter."
    )


def locate_with_adapter(
    model: str | Path,
    adapter: str | Path | None,
    need: Need,
    revision: str | None,
    report: Reporter,
    check: Check | None = None,
) -> tuple[Located, Located | None]:
    """The base model and its adapter. `model` may itself be an adapter."""
    of_adapter = need if need is Need.TOKENIZER else Need.ADAPTER
    lora = locate(adapter, of_adapter, None, report) if adapter else None
    base = locate(model, need, revision, report, check)
    if lora is None and _is_adapter(base):
        lora = base
        if need is Need.TOKENIZER and layout.vocabulary_files(layout.names_in(lora.place)):
            return lora, None
        base = locate(base_model(lora.place), need, None, report, check)
    if _is_adapter(base):
        raise UsageError(
            f"{base.place} holds an adapter, and one adapter cannot go on another. "
            "Give -m a whole model."
        )
    if lora is None and base.place.is_dir() and local_path(model):
        return _with_adapter_beside(base)
    return base, lora


def _is_adapter(found: Located) -> bool:
    return found.place.is_dir() and layout.is_adapter(layout.names_in(found.place))


def _with_adapter_beside(base: Located) -> tuple[Located, Located | None]:
    """An adapter in a model's own folder is either meant for it, or merged into it already."""
    if not set(layout.ADAPTER_WEIGHTS) & layout.names_in(base.place):
        return base, None
    with suppress(CheckpointError):
        trained_from = local_path(base_model(base.place))
        if trained_from and trained_from.samefile(base.place):
            return base, base._replace(name="adapter")
    notice = (
        f"{base.place} also holds an adapter for another model. It is taken to be merged into "
        "these weights already. If it is not, name the folder with --adapter too."
    )
    return base._replace(notices=(notice,)), None
