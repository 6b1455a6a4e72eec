"""Sampling settings as they are typed, in a field or after /set."""

import json
from typing import Any

from glasschat.engine.sampling.settings import (
    SETTINGS,
    Sampling,
    SettingError,
    expectation,
    spelled,
)
from glasschat.tui.text import same_width_safe

SWITCHES = {"on": True, "off": False, "true": True, "false": False}


def to_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, tuple):
        return ", ".join(json.dumps(item, ensure_ascii=False) for item in value)
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:g}"
    return same_width_safe(str(value).replace("\n", " "))


def from_text(name: str, text: str) -> Any:
    setting = SETTINGS[name]
    try:
        if setting.kind is tuple and text.lstrip().startswith('"'):
            return json.loads(f"[{text}]")
        if setting.kind is tuple:
            return [part.strip() for part in text.split(",") if part.strip()]
        if not text.strip() and getattr(Sampling, name) is None:
            return None
        return SWITCHES[text.strip().lower()] if setting.kind is bool else setting.kind(text)
    except ValueError, KeyError, RecursionError:
        is_list = setting.kind is tuple
        wanted = "texts in double quotes, with commas between" if is_list else expectation(setting)
        raise SettingError(name, f"{spelled(name)} must be {wanted}.") from None
