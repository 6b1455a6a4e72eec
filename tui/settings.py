"""The settings file, and how it and the flags make a setup."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from glasschat.engine.edits import UNEDITED, ModelEdits
from glasschat.engine.options import DEFAULT_MODEL, ModelOptions
from glasschat.engine.sampling.settings import SETTINGS, Sampling, with_preset
from glasschat.engine.text.files import read_text
from glasschat.weights.common.errors import GlasschatError, UsageError
from glasschat.weights.common.paths import expand_home, own_folder
from glasschat.weights.sources.names import same_model

OPTIONS = {f.name for f in fields(ModelOptions)}
DEFAULTS = OPTIONS - {"model"} | SETTINGS.keys() | {"system", "raw", "preset"}
# Of what is not a sampling setting; all the rest are text.
KINDS = {"threads": int, "context": int, "special": bool, "raw": bool}
ANY_CASE = ("backend", "precision")
CONSTRAINTS = {"regex", "json_schema"}
EDIT_FLAGS = ("off", "scale", "steer", "steer_strength")


def settings_path() -> Path:
    return own_folder("config") / "settings.toml"


def settings_relative(name: str) -> Path:
    """A file that the settings name: beside them, or else where the flag would look."""
    path = Path(expand_home(name))
    beside = settings_path().parent / path
    return beside if os.path.exists(beside) else path  # noqa: PTH110


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Each outranks those before it. A regex or a schema outranks either kind."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if layer.keys() & CONSTRAINTS:
            merged |= dict.fromkeys(merged.keys() & CONSTRAINTS)
        merged |= layer
    return merged


def is_inline_schema(value: str) -> bool:
    """Whether it is the JSON schema itself, and not the name of a file."""
    return value.lstrip().startswith("{")


def setting_name(key: str) -> str:
    return key.lower().replace("-", "_")


@dataclass
class Setup:
    """Everything that decides how a model is loaded and sampled."""

    options: ModelOptions
    sampling: dict[str, Any]  # changes to the model's own defaults
    system: str | None
    raw: bool = False
    edits: ModelEdits = UNEDITED  # that a chat remembers; see `edits_from` for the flags


def edits_from(flags: Mapping[str, Any], remembered: ModelEdits = UNEDITED) -> ModelEdits:
    """Each flag outranks what is remembered of its kind, and an empty one lifts it."""
    changes = {name: flags[name] for name in EDIT_FLAGS if name in flags}
    if "steer" in changes:
        remembered = remembered.without_steering()
    if changes.get("steer"):
        changes["steer"] = Path(expand_home(changes["steer"])).absolute()
    return remembered.with_changes(changes)


@dataclass
class Settings:
    model: str | None = None
    theme: str = "glass-dark"
    defaults: dict[str, Any] = field(default_factory=dict)
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    prompts: dict[str, str] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    source: str = ""

    def setup(self, flags: Mapping[str, Any]) -> Setup:
        """Flags outrank the model's table, which outranks [defaults]."""
        if flags.get("server") or flags.get("adapter"):  # these can name a model of their own
            model = flags.get("model")
            table_name = model or ""
        else:
            model = flags.get("model", self.model)
            table_name = model or DEFAULT_MODEL
        merged = layered(self.defaults, self._table_for(table_name, flags), flags, {"model": model})
        if isinstance(schema_file := merged.get("json_schema"), Path):
            merged["json_schema"] = read_text(schema_file)
        sampling = {name: value for name, value in merged.items() if name in SETTINGS}
        Sampling().with_changes(sampling)
        options = ModelOptions(**{name: value for name, value in merged.items() if name in OPTIONS})
        system = merged.get("system")
        system = self.prompts.get(system, system) if system else system
        return Setup(options, sampling, system, merged.get("raw", False))

    def headings_for(self, model: str, revision: str | None = None) -> list[str]:
        """Of every table that names it, the most exact last."""
        names = [model.partition("@")[0], model]
        if revision:
            names.append(f"{names[0]}@{revision}")
        return [h for name in filter(None, names) for h in self.models if same_model(h, name)]

    def _table_for(self, model: str, flags: Mapping[str, Any]) -> dict[str, Any]:
        headings = self.headings_for(model, flags.get("revision"))
        return layered(*(self.models[heading] for heading in headings))

    def fault(self, key: str, problem: str, table: str = "") -> GlasschatError:
        lines = list(enumerate(self.source.split("\n"), 1))
        start = next((n for n, line in lines if table and table in line and "[" in line), 0)
        pattern = re.compile(rf"""[\s\["']*{re.escape(key)}["']?\s*[=\].]""")
        line = next((n for n, text in lines if n >= start and pattern.match(text)), start or 1)
        return GlasschatError(f"{settings_path()}, line {line}: {problem}")

    def _read_defaults(self, values: Any, table: str) -> dict[str, Any]:
        if not isinstance(values, dict):
            raise self.fault(table, f"{table} should be a table.")
        read = {}
        for key, value in values.items():
            name = setting_name(key)
            if name not in DEFAULTS:
                raise self.fault(
                    key, f"there is no setting {key!r}. See `glasschat generate --help`.", table
                )
            if name not in SETTINGS and type(value) is not KINDS.get(name, str):
                raise self.fault(
                    key, f"{key} has the wrong kind of value. Check its quotes.", table
                )
            read[name] = value.lower() if name in ANY_CASE else value
            try:
                Settings().setup(with_preset(read))
            except UsageError as error:
                raise self.fault(key, str(error), table) from error
        schema = read.get("json_schema")
        if isinstance(schema, str) and not is_inline_schema(schema):
            read["json_schema"] = settings_relative(schema)
        return with_preset(read)

    def read(self, key: str, value: Any) -> None:
        name = key.lower()
        if name in ("model", "theme") and isinstance(value, str):
            setattr(self, name, value)
        elif name == "defaults":
            self.defaults = self._read_defaults(value, key)
        elif name == "models" and isinstance(value, dict):
            self.models = {m: self._read_defaults(table, m) for m, table in value.items()}
        elif name in ("prompts", "keys") and isinstance(value, dict):
            for entry, text in value.items():
                if not isinstance(text, str):
                    raise self.fault(entry, f"{entry} should be text in quotes.", key)
            setattr(self, name, value)
        else:
            raise self.fault(
                key,
                f"{key!r} does not belong here. The file takes model and theme as text, and the "
                'tables [defaults], [models."NAME"], [prompts] and [keys].',
            )


def load_settings() -> Settings:
    path = settings_path()
    return parse_settings(read_text(path)) if path.exists() else Settings()


def parse_settings(source: str) -> Settings:
    path = settings_path()
    settings = Settings(source=source)
    try:
        content = tomllib.loads(settings.source)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        last = f"at line {settings.source.rstrip().count(chr(10)) + 1}"
        problem = str(error).replace("at end of document", last)
        raise GlasschatError(f"{path} is not valid TOML: {problem}. Correct it.") from error
    for key, value in content.items():
        settings.read(key, value)
    return settings
