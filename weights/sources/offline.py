"""Whether a model can be opened with no request to the hub."""

from pathlib import Path, PurePosixPath

from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.formats import layout
from glasschat.weights.sources import hub_cache
from glasschat.weights.sources.adapters import base_model
from glasschat.weights.sources.catalogue import find_listed
from glasschat.weights.sources.names import local_path, parse_hub_id
from glasschat.weights.sources.selection import Need


def opens_offline(model: str, need: Need, revision: str | None = None) -> bool:
    """A model that turns out to be an adapter needs its base too."""
    try:
        place = _place(model, need, revision)
        if place and need is not Need.ADAPTER and _is_adapter(place):
            place = _place(base_model(place), need, None)
    except GlasschatError, OSError, ValueError:
        return False
    return place is not None


def base_opens_offline(adapter: str, need: Need, revision: str | None) -> bool:
    """For an adapter that is given alone, and so names its own base."""
    try:
        place = _place(adapter, Need.ADAPTER, None)
        return place is not None and opens_offline(base_model(place), need, revision)
    except GlasschatError, OSError, ValueError:
        return False


def _is_adapter(place: Path) -> bool:
    return place.is_dir() and layout.is_adapter(layout.names_in(place))


def _place(model: str, need: Need, revision: str | None) -> Path | None:
    if path := local_path(model):
        return path
    wanted = find_listed(model) or parse_hub_id(model)
    if isinstance(wanted, Path):
        return wanted
    wanted = wanted._replace(revision=revision or wanted.revision)
    reference = PurePosixPath(wanted.revision or "")
    if reference.is_absolute() or ".." in reference.parts:  # it would lead out of the cache
        return None
    cached = hub_cache.find_current(wanted, need)
    return cached.place if cached and not cached.lacking and not cached.presumed else None
