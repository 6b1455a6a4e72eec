"""The sampling settings. Their flags, forms and checks are all made from this one description."""

import json
import math
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, NamedTuple

from glasschat.weights.common.errors import UsageError


class SettingError(UsageError):
    def __init__(self, setting: str, message: str) -> None:
        super().__init__(message)
        self.setting = setting


class Setting(NamedTuple):
    kind: type  # tuple: any number of strings
    help: str
    low: float = -math.inf
    high: float = math.inf


def _setting(default: Any, *description: Any) -> Any:
    return field(default=default, metadata={"setting": Setting(*description)})


@dataclass(frozen=True)
class Sampling:
    temperature: float = _setting(0.7, float, "Flattens or sharpens the odds; 0 is greedy.", 0, 100)
    top_k: int = _setting(40, int, "Keep this many candidates; 0 keeps all.", 0, 10_000_000)
    top_p: float = _setting(0.95, float, "Keep the fewest that add up to this; 1 keeps all.", 0, 1)
    min_p: float = _setting(0.05, float, "Cut those below this share of the best.", 0, 1)
    typical_p: float = _setting(
        1.0, float, "Keep this much of the most typical; 1 keeps all.", 0, 1
    )
    xtc_probability: float = _setting(
        0.0, float, "How often to cut the most obvious choices.", 0, 1
    )
    xtc_threshold: float = _setting(0.1, float, "The probability from which XTC cuts.", 0, 1)
    repeat_penalty: float = _setting(
        1.0, float, "Weakens tokens in the context; 1 is off.", 0.01, 100
    )
    presence_penalty: float = _setting(
        0.0, float, "Taken from tokens in the reply, once.", -100, 100
    )
    frequency_penalty: float = _setting(0.0, float, "Taken for each use in the reply.", -100, 100)
    dry_multiplier: float = _setting(0.0, float, "Penalises repeating a phrase; 0 is off.", 0, 100)
    dry_base: float = _setting(1.75, float, "DRY's growth with each repeated token.", 1, 4)
    dry_allowed: int = _setting(2, int, "The length of repeat at which DRY begins.", 1, 32)
    logit_bias: tuple[str, ...] = _setting((), tuple, "TOKEN=AMOUNT; a token is its text or #id.")
    ban: tuple[str, ...] = _setting((), tuple, "A token never to choose: its text or #id.")
    regex: str | None = _setting(None, str, "The reply must match this pattern.")
    json_schema: str | None = _setting(None, str, "The reply must be JSON that fits this schema.")
    stop: tuple[str, ...] = _setting((), tuple, "End the reply before this text.")
    max_tokens: int = _setting(1024, int, "The most tokens to write.", 1, 10_000_000)
    seed: int | None = _setting(
        None, int, "Reproduces a reply; new each time if unset.", 0, 2**64 - 1
    )
    top: int = _setting(20, int, "How many candidates to report.", 0, 1_000_000)
    think: bool | None = _setting(None, bool, "A reasoning model's switch: on or off.")

    def __post_init__(self) -> None:
        for name, setting in SETTINGS.items():
            value = _as_flag_gives(name, getattr(self, name))
            object.__setattr__(self, name, value)
            if value is not None or getattr(Sampling, name) is not None:
                _check(name, setting, value)
        if self.regex is not None and self.json_schema is not None:
            raise SettingError(
                "regex", "A reply can follow a regex or a JSON schema. Give only one."
            )
        self.biases()

    @property
    def constrained(self) -> bool:
        return self.regex is not None or self.json_schema is not None

    def for_the_prompt(self) -> Sampling:
        """Only the settings that shape it."""
        return Sampling(think=self.think, max_tokens=self.max_tokens)

    def seeded(self) -> Sampling:
        if self.seed is not None:
            return self
        return replace(self, seed=secrets.randbits(31))

    def biases(self) -> list[tuple[str, float]]:
        parsed = []
        for entry in self.logit_bias:
            token, _, written = entry.rpartition("=")
            amount = math.nan
            with suppress(ValueError):
                amount = float(written)
            if not token or not abs(amount) <= 1000:
                raise SettingError(
                    "logit_bias",
                    f"logit-bias must look like ' blue=2.5' or '#1234=-5', not {entry!r}.",
                )
            parsed.append((token, amount))
        return parsed

    def with_changes(self, changes: Mapping[str, Any]) -> Sampling:
        changes = with_preset(changes)
        for name in changes.keys() - SETTINGS.keys():
            raise SettingError(
                name, f"There is no setting {name!r}. Choose from preset, {', '.join(SETTINGS)}."
            )
        return replace(self, **changes)


SETTINGS: dict[str, Setting] = {f.name: f.metadata["setting"] for f in fields(Sampling)}
_PLAIN = {
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "typical_p": 1.0,
    "xtc_probability": 0.0,
    "dry_multiplier": 0.0,
}
PRESETS: dict[str, dict[str, Any]] = {
    "greedy": _PLAIN | {"temperature": 0.0},
    "precise": _PLAIN | {"temperature": 0.3, "top_p": 0.9},
    "balanced": _PLAIN | {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05},
    "creative": _PLAIN
    | {"temperature": 1.1, "min_p": 0.05, "xtc_probability": 0.3, "dry_multiplier": 0.8},
    "unfiltered": _PLAIN | {"temperature": 1.0},
}
TRANSFORMERS_DEFAULTS = _PLAIN | {"temperature": 1.0, "top_k": 50}
TRANSFORMERS_NAMES = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "typical_p": "typical_p",
    "repetition_penalty": "repeat_penalty",
    "max_new_tokens": "max_tokens",
    "stop_strings": "stop",
    "suppress_tokens": "ban",
}


def with_preset(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With `preset` replaced by what it stands for, which the other settings outrank."""
    others = {name: value for name, value in settings.items() if name != "preset"}
    if (preset := settings.get("preset")) is None:
        return others
    if str(preset).lower() not in PRESETS:
        raise SettingError(
            "preset", f"preset must be one of {', '.join(PRESETS)}, not {preset!r:.60}."
        )
    return PRESETS[preset.lower()] | others


def _as_flag_gives(name: str, value: Any) -> Any:
    """Python and the settings file have other natural ways to write a value."""

    def token(given: Any) -> Any:
        return f"#{given}" if isinstance(given, Integral) and not isinstance(given, bool) else given

    if name == "json_schema" and isinstance(value, Mapping):
        with suppress(TypeError, ValueError, RecursionError):
            return json.dumps(value)
    if name == "logit_bias" and isinstance(value, Mapping):
        return tuple(f"{token(key)}={amount}" for key, amount in value.items())
    if name == "think" and isinstance(value, str):
        return {"on": True, "off": False}.get(value.lower(), value)
    if SETTINGS[name].kind is tuple:
        items = value if isinstance(value, list | tuple | set | frozenset) else [value]
        return tuple(map(token, items)) if name == "ban" else tuple(items)
    return value


def spelled(name: str) -> str:
    return name.replace("_", "-")


def expectation(setting: Setting) -> str:
    if setting.kind in (int, float):
        number = "a whole number" if setting.kind is int else "a number"
        return f"{number} from {setting.low:,} to {setting.high:,}"
    return {bool: "on or off", str: "text", tuple: "text that is not empty"}[setting.kind]


def _check(name: str, setting: Setting, value: Any) -> None:
    if setting.kind in (int, float):
        numeric = isinstance(value, (int, setting.kind)) and not isinstance(value, bool)
        valid = numeric and setting.low <= value <= setting.high
    elif setting.kind is tuple:
        valid = isinstance(value, tuple) and all(isinstance(item, str) and item for item in value)
    else:
        valid = isinstance(value, setting.kind)
    if not valid:
        raise SettingError(
            name, f"{spelled(name)} must be {expectation(setting)}, not {value!r:.60}."
        )


def suggested_by(generation_config: Mapping[str, Any]) -> Sampling:
    """The checkpoint's usable settings, over the defaults that its makers would have met."""
    sampling = Sampling()
    if generation_config.get("do_sample") is True:
        sampling = sampling.with_changes(TRANSFORMERS_DEFAULTS)
    for theirs, ours in TRANSFORMERS_NAMES.items():
        if generation_config.get(theirs) is not None:
            with suppress(SettingError):
                sampling = sampling.with_changes({ours: generation_config[theirs]})
    greedy = generation_config.get("do_sample") is False
    return replace(sampling, temperature=0.0) if greedy else sampling
