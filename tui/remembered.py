"""What a chat remembers of its model and settings, and the model that the app used last."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from glasschat.engine.edits import UNEDITED, ModelEdits
from glasschat.engine.options import DEFAULT_MODEL, ModelOptions
from glasschat.engine.sampling.settings import SETTINGS, Sampling
from glasschat.tui.conversations.codec import DAMAGE
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.settings import KINDS, Settings, Setup, layered
from glasschat.weights.common.errors import GlasschatError, quoted
from glasschat.weights.common.paths import expand_home
from glasschat.weights.sources.names import local_path, same_model, short_name
lazy from glasschat.tui.conversations.store import Store
lazy from glasschat.weights.sources.offline import base_opens_offline, opens_offline
lazy from glasschat.weights.sources.selection import Need

# These describe one model, and make no sense for the next.
MODEL_FLAGS = (
    "model",
    "revision",
    "adapter",
    "tokenizer",
    "chat_template",
    "server",
    "context",
    "draft",
)
LAST_MODEL_FLAGS = MODEL_FLAGS[:5]
PRECISION_FLAGS = ("backend", "precision")
CHAT_FLAGS = (*MODEL_FLAGS, *PRECISION_FLAGS, "special")
MAY_BE_PATHS = ("model", "adapter", "tokenizer", "chat_template", "draft")
DRAFT_MODES = ("auto", "off")
DEFAULT_OPTIONS = {name: getattr(ModelOptions, name) for name in CHAT_FLAGS}
# What a stored chat means where it names no model. Chats are now stored with the model's name.
FORMER_DEFAULT = "HuggingFaceTB/SmolLM2-360M-Instruct"


class _UnusableError(Exception):
    """The notice that says why a chat's model is not opened."""


def _without_credentials(url: str) -> str:
    return re.sub(r"(^|//)[^/?#]*@", r"\1", url, count=1).partition("?")[0].partition("#")[0]


def _lasting(options: ModelOptions) -> dict[str, Any]:
    """The options as JSON values that mean the same in any folder, and hold no secret."""
    values = {name: getattr(options, name) for name in CHAT_FLAGS}
    for name in MAY_BE_PATHS:
        if values[name] is None or (name == "draft" and values[name] in DRAFT_MODES):
            continue
        values[name] = str(values[name])
        if name == "model" and options.server:  # the server's name for it
            continue
        if local_path(values[name]):
            values[name] = str(Path(expand_home(values[name])).absolute())
        elif "://" in values[name] or "?" in values[name]:
            values[name] = _without_credentials(values[name])
    if options.server:
        values["server"] = _without_credentials(options.server)
    return values


def _model_named(values: Mapping[str, Any], default: str = DEFAULT_MODEL) -> str:
    """Empty where the server or the adapter is left to name it."""
    left_open = values["server"] or values["adapter"]
    return str(values["model"] or ("" if left_open else default))


def _with_model_named(values: Mapping[str, Any], default: str = DEFAULT_MODEL) -> dict[str, Any]:
    """So that it keeps its model when the default changes."""
    return {**values, "model": _model_named(values, default) or None}


def same_model_options(a: ModelOptions, b: ModelOptions) -> bool:
    """Whether loading one would give what the other has loaded."""
    first = asdict(a) | _lasting(a)
    second = asdict(b) | _lasting(b)
    names = (_model_named(first), _model_named(second))
    same_name = names[0] == names[1] or (all(names) and same_model(*names))
    return same_name and first | {"model": None} == second | {"model": None}


def remember(
    conversation: Conversation,
    options: ModelOptions,
    sampling: Mapping[str, Any],
    edits: ModelEdits = UNEDITED,
) -> None:
    conversation.setup = {"options": _with_model_named(_lasting(options))}
    if edits:  # a vector's file is taken as it is then, like an adapter
        conversation.setup["edits"] = replace(edits, checksum="").as_dict()
    conversation.imported = False
    remember_sampling(conversation, sampling)


def remember_sampling(conversation: Conversation, sampling: Mapping[str, Any]) -> None:
    changes = {name: list(v) if isinstance(v, tuple) else v for name, v in sampling.items()}
    conversation.setup = conversation.setup | {"sampling": changes}


def setup_for(
    conversation: Conversation,
    settings: Settings,
    flags: Mapping[str, Any],
    in_use: ModelOptions | None = None,
) -> tuple[Setup | None, str]:
    """The setup to reopen it with, or None if it remembers no usable model; and any notice."""
    try:
        return _setup_for(conversation, settings, flags, in_use), ""
    except _UnusableError as notice:
        return None, str(notice)
    except (GlasschatError, OSError, RecursionError, *DAMAGE) as error:
        cause = str(error).rstrip(".")
        return None, f"This chat's own model and settings cannot be used: {cause:.200}."


def _setup_for(
    conversation: Conversation,
    settings: Settings,
    flags: Mapping[str, Any],
    in_use: ModelOptions | None,
) -> Setup | None:
    if conversation.setup:
        options = _read_options(conversation.setup["options"])
        sampling = _read_sampling(conversation.setup["sampling"])
        if conversation.imported:
            sampling.pop("top", None)  # a million candidates a token would fill the disk
        other_model = _names_another(flags, options, trusted=not conversation.imported)
        if other_model:
            kept = options.keys() - MODEL_FLAGS
            options = {n: options[n] for n in kept if options[n] != DEFAULT_OPTIONS[n]}
        else:
            _check_usable(options | dict(flags), flags, imported=conversation.imported)
    else:
        replies = (node for node in reversed(conversation.path()) if node.sampling)
        reply = next(replies, None)
        if reply is None or reply.sampling is None:
            return None
        sampling = asdict(reply.sampling)
        del sampling["seed"], sampling["top"]  # each reply drew a seed of its own
        other_model = any(flags.get(name) for name in ("model", "adapter", "server"))
        options = {} if other_model else _options_from_label(reply.model, in_use)
    setup = _with_options(settings, options, flags)
    given = {name: value for name, value in flags.items() if name in SETTINGS}
    # What it remembers is whole: a setting that it left alone stays at the model's default.
    sampling = layered(setup.sampling if other_model else {}, sampling, given)
    system = setup.system if "system" in flags else conversation.system
    edits = UNEDITED.with_changes({} if other_model else conversation.setup.get("edits", {}))
    return replace(setup, sampling=sampling, system=system, raw=conversation.raw, edits=edits)


def _with_options(
    settings: Settings, options: Mapping[str, Any], flags: Mapping[str, Any]
) -> Setup:
    with suppress(GlasschatError):
        return settings.setup({**options, **flags})
    # A device or backend that is asked for now may rule out the remembered precision.
    others = {name: value for name, value in options.items() if name not in PRECISION_FLAGS}
    return settings.setup({**others, **flags})


def _read_options(values: Any) -> dict[str, Any]:
    options = {name: values.get(name, default) for name, default in DEFAULT_OPTIONS.items()}
    for name, value in options.items():
        unset = value is None and DEFAULT_OPTIONS[name] is None
        if not unset and (type(value) is not KINDS.get(name, str) or value == ""):
            raise ValueError(f"{name} is {value!r:.60}")
    ModelOptions(**options)
    return _with_model_named(options, FORMER_DEFAULT)


def _read_sampling(values: Any) -> dict[str, Any]:
    known = {name: value for name, value in values.items() if name in SETTINGS}
    checked = Sampling().with_changes(known)
    return {name: getattr(checked, name) for name in known}


def _names_another(flags: Mapping[str, Any], options: Mapping[str, Any], *, trusted: bool) -> bool:
    """Naming the model of an imported chat does not vouch for the rest of its options."""
    named = {name: str(flags[name]) for name in ("model", "adapter", "server") if flags.get(name)}
    if named and not trusted:
        return True
    if "server" in named and _without_credentials(named["server"]) != options["server"]:
        return True
    if "model" in named:
        return not same_model(named["model"], _model_named(options))
    return "adapter" in named and not same_model(named["adapter"], options["adapter"] or "")


def _check_usable(values: Mapping[str, Any], flags: Mapping[str, Any], *, imported: bool) -> None:
    if values["server"] and imported:
        raise _UnusableError(
            f"This imported chat used the server {_without_credentials(values['server'])!r:.200}, "
            "which is not contacted unasked. Give --server to use it."
        )
    if values["server"]:
        return
    named = {name: values[name] for name in MAY_BE_PATHS} | {"model": _model_named(values)}
    for name, value in named.items():
        if not value or flags.get(name) or (name == "draft" and value in DRAFT_MODES):
            continue
        what = f"{name.replace('_', ' ')} {quoted(value):.200}"
        if Path(value).is_absolute() and not local_path(value):
            raise _UnusableError(f"This chat used the {what}, which is not there now.")
        if imported and not _opens_offline(name, value, values):
            raise _UnusableError(
                f"This imported chat used the {what}, which is not downloaded unasked. "
                "Choose it yourself to use it."
            )


def _opens_offline(option: str, value: str, values: Mapping[str, Any]) -> bool:
    if option == "chat_template":
        return Path(value).is_file()
    model_need = Need.WEIGHTS if values["tokenizer"] else Need.MODEL
    if option == "model":
        return opens_offline(value, model_need, values["revision"])
    if option == "adapter" and not values["model"]:
        return base_opens_offline(value, model_need, values["revision"])
    needs = {"adapter": Need.ADAPTER, "tokenizer": Need.TOKENIZER, "draft": Need.MODEL}
    return opens_offline(value, needs[option])


def _options_from_label(label: str, in_use: ModelOptions | None) -> dict[str, Any]:
    """A chat from before chats remembered has only its replies' labels."""
    name = label.partition(" · ")[0]
    if in_use and not in_use.server and not in_use.adapter:
        path = local_path(in_use.model_or_default)
        if path and short_name(path) == name:  # a label does not say where a folder is
            return _lasting(in_use)
    options = DEFAULT_OPTIONS | {"model": name}
    if label.endswith(" · server") or not _opens_offline("model", name, options):
        raise _UnusableError(
            f"This chat used {quoted(name):.200}, which is not a model on this machine."
        )
    return {"model": name, "server": None}


def remember_model(store: Store, options: ModelOptions, settings: Settings) -> None:
    values = _with_model_named(_lasting(options))
    flags = {name: values[name] for name in LAST_MODEL_FLAGS if values[name]}
    store.remember("last model", json.dumps([settings.model, flags]))


def last_model(store: Store, settings: Settings) -> dict[str, Any]:
    """Unless the settings file has named another model since."""
    with suppress(ValueError, TypeError):
        configured, flags = json.loads(store.recall("last model") or "")
        if configured == settings.model or (configured == FORMER_DEFAULT and not settings.model):
            values = _with_model_named(DEFAULT_OPTIONS | flags, FORMER_DEFAULT)
            return {name: values[name] for name in LAST_MODEL_FLAGS if values[name]}
    return {}
