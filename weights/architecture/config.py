"""Checked access to the values of a model's configuration."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from glasschat.weights.common.errors import CheckpointError

MAX_SIZE = 1 << 24


class Config:
    def __init__(self, values: Mapping[str, Any], file: Path | None = None) -> None:
        self.values = values
        self.file = file  # what its messages blame

    def with_values(self, values: Mapping[str, Any]) -> Config:
        return Config({**self.values, **values}, self.file)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Config:
        return Config({**defaults, **self.values}, self.file)

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def size(self, key: str, default: int | None = None, most: int = MAX_SIZE) -> int:
        value = self.get(key, default)
        if type(value) is not int or not 0 < value <= most:
            raise self.invalid(key, f"a whole number from 1 to {most:,}")
        return value

    def count(self, key: str, most: int = MAX_SIZE) -> int:
        """A size that may be zero, as it is when it is left out."""
        value = self.get(key, 0)
        if type(value) is not int or not 0 <= value <= most:
            raise self.invalid(key, f"a whole number from 0 to {most:,}")
        return value

    def indices(self, key: str) -> list[int]:
        value = self.get(key, [])
        if not isinstance(value, list) or any(type(index) is not int for index in value):
            raise self.invalid(key, "a list of whole numbers")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 < value < float("inf"):
            raise self.invalid(key, "a positive number")
        return float(value)

    def optional_number(self, key: str) -> float | None:
        return None if self.get(key) is None else self.number(key)

    def items(self, key: str, count: int, default: list[Any] | None = None) -> list[Any]:
        value = self.get(key, default)
        if not isinstance(value, list) or len(value) < count:
            raise self.invalid(key, f"a list of {count} values")
        return value[:count]

    def section(self, key: str) -> Config:
        value = self.get(key, {})
        if not isinstance(value, dict):
            raise self.invalid(key, "an object")
        return Config(value, self.file)

    def choice[T](self, key: str, options: Mapping[str, T], default: str | None = None) -> T:
        value = self.get(key, default)
        if not isinstance(value, str) or value not in options:
            raise self.unsupported(key, f"Use a model with one of: {', '.join(options)}.")
        return options[value]

    def require(self, key: str, supported: object) -> None:
        """Refuse a feature that would otherwise be silently left out."""
        if self.get(key, supported) != supported:
            raise self.unsupported(key, "Use another model.")

    def invalid(self, key: str, expected: str) -> CheckpointError:
        place = self.file or "the model's config"
        return CheckpointError(
            f"In {place}, {key} should be {expected}, not {self.get(key)!r:.60}. "
            "Correct it, or download it again."
        )

    def unsupported(self, key: str, advice: str) -> CheckpointError:
        subject = self.file or "This model"
        return CheckpointError(
            f"{subject} has {key} {self.get(key)!r:.60}, which is not supported. {advice}"
        )
