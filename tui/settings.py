"""The settings file."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from glasschat.engine.options import DEFAULT_MODEL, ModelOptions
from glasschat.engine.sampling.settings import SETTINGS, Sampling, with_preset
from glasschat.engine.text.files import read_text
from glasschat.tui.files import TextFile
from glasschat.weights.common.errors import GlasschatError, UsageError
from glasschat.weights.common.paths import own_folder
from glasschat.weights.sources.names import same_model

OPTIONS = {f.name for f in fields(ModelOptions)}
DEFAULTS = OPTIONS - {"model"} | SETTINGS.keys() | {"system", "raw", "preset"}
# Of what is not a sampling setting; all the rest are text.
KINDS = {"threads": int, "context": int, "special": bool, "raw": bool}
ANY_CASE = ("backend", "precision")
CONSTRAINTS = {"regex", "json_schema"}


def settings_path() -> Path:
    return own_folder("config") / "settings.toml"


def _settings_relative(name: str) -> Path:
    """A file that the settings name: beside them, or else where the flag would look."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111  # this one never raises
    beside = settings_path().parent / path
    return beside if os.path.exists(beside) else path  # noqa: PTH110


@dataclass
class Setup:
    """Everything that decides how a model is loaded and sampled."""

    options: ModelOptions
    sampling: dict[str, Any]  # changes to the model's own defaults
    system: str | None
    raw: bool = False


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
        merged: dict[str, Any] = {}
        for layer in (self.defaults, self._table_for(table_name, flags), flags, {"model": model}):
            if layer.keys() & CONSTRAINTS:  # it outranks either kind
                merged |= dict.fromkeys(CONSTRAINTS)
            merged |= layer
        if isinstance(schema_file := merged.get("json_schema"), Path):
            merged["json_schema"] = read_text(schema_file)
        sampling = {name: value for name, value in merged.items() if name in SETTINGS}
        Sampling().with_changes(sampling)
        options = ModelOptions(**{name: value for name, value in merged.items() if name in OPTIONS})
        system = merged.get("system")
        system = self.prompts.get(system, system) if system else system
        return Setup(options, sampling, system, merged.get("raw", False))

    def _table_for(self, model: str, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Every table that names it, the most exact last."""
        names = [model.partition("@")[0], model]
        if revision := flags.get("revision"):
            names.append(f"{names[0]}@{revision}")
        table: dict[str, Any] = {}
        for name in filter(None, names):
            for heading, values in self.models.items():
                if same_model(heading, name):
                    table |= values
        return table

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
            name = key.lower().replace("-", "_")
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
        if isinstance(schema, str) and not schema.lstrip().startswith("{"):
            read["json_schema"] = _settings_relative(schema)
        return with_preset(read)

    def _read(self, key: str, value: Any) -> None:
        name = key.lower()
        if name in ("model", "theme") and isinstance(value, str):
            setattr(self, name, value)
        elif name == "defaults":
            self.defaults = self._read_defaults(value, key)
        elif name == "models" and isinstance(value, dict):
            self.models = {m: self._read_defaults(table, m) for m, table in value.items()}
        elif name in ("prompts", "keys") and isinstance(value, dict):
            for entry in (entry for entry, text in value.items() if not isinstance(text, str)):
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
    if not path.exists():
        return Settings()
    settings = Settings(source=read_text(path))
    try:
        content = tomllib.loads(settings.source)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        last = f"at line {settings.source.rstrip().count(chr(10)) + 1}"
        problem = str(error).replace("at end of document", last)
        raise GlasschatError(f"{path} is not valid TOML: {problem}. Correct it.") from error
    for key, value in content.items():
        settings._read(key, value)
    return settings


def save_setting(key: str, value: str, table: str | None = None) -> None:
    """Changes one value, and keeps the file's comments and order."""
    import tomlkit

    load_settings()  # a broken file is reported, and left alone
    file = TextFile(settings_path())
    document = tomlkit.parse(file.load() if file.path.exists() else "")
    (document.setdefault(table, {}) if table else document)[key] = value
    file.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.save(tomlkit.dumps(document))
