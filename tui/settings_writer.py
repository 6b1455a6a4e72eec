"""Changes the settings file, and keeps its comments and its order."""

import json
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any

lazy import tomlkit

from glasschat.engine.sampling.settings import SETTINGS, Sampling, spelled, with_preset
from glasschat.engine.text.files import read_text
from glasschat.tui.files import TextFile
from glasschat.tui.settings import (
    Settings,
    is_inline_schema,
    load_settings,
    parse_settings,
    setting_name,
    settings_path,
    settings_relative,
)
from glasschat.weights.common.errors import UsageError


@contextmanager
def _editing() -> Iterator[MutableMapping[str, Any]]:
    """The file's tables, to be changed."""
    load_settings()  # a broken file is reported, and left alone
    file = TextFile(settings_path())
    document = tomlkit.parse(file.load() if file.path.exists() else "")
    yield document
    source = tomlkit.dumps(document)
    parse_settings(source)  # nor is a broken one ever written
    file.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.save(source)


def _toml_value(value: Any) -> Any:
    """By way of JSON, since tomlkit's own escapes include one that tomllib refuses."""
    return tomlkit.value(json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f"))


def save_setting(key: str, value: str, table: str | None = None) -> None:
    with _editing() as document:
        (document.setdefault(table, {}) if table else document)[key] = _toml_value(value)


def save_defaults(settings: Settings, sampling: Mapping[str, Any], model: str) -> None:
    """Makes `sampling` the changes that new chats begin with, on `model` and on any other."""
    changes = with_preset(sampling)
    checked = Sampling().with_changes(changes)
    values = {name: value for name in changes if (value := getattr(checked, name)) is not None}
    if not is_inline_schema(values.get("json_schema", "{")):
        raise UsageError("Only a JSON schema that begins with { can be saved. Remove it first.")
    with _editing() as document:
        tables = {key.lower(): key for key in document}
        defaults = document.setdefault(tables.get("defaults", "defaults"), {})
        _update_sampling(defaults, values)
        present = set(map(setting_name, defaults))
        for name, value in values.items():
            if name not in present:
                defaults[spelled(name)] = _toml_value(value)
        for heading in set(load_settings().headings_for(model)):
            _update_sampling(document[tables["models"]][heading], values)
    saved = load_settings()
    settings.defaults = saved.defaults
    settings.models = saved.models
    settings.source = saved.source


def _update_sampling(table: MutableMapping[str, Any], values: Mapping[str, Any]) -> None:
    """Each sampling key that the table has takes its new value, or goes if it has none."""
    for key in list(table):
        name = setting_name(key)
        if name not in values:
            if name in SETTINGS or name == "preset":
                del table[key]
        elif not (name == "json_schema" and _file_holds(table[key], values[name])):
            table[key] = _toml_value(values[name])


def _file_holds(name: Any, schema: str) -> bool:
    with suppress(UsageError):
        return isinstance(name, str) and read_text(settings_relative(name)) == schema
    return False
