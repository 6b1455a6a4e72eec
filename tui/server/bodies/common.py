"""What the bodies of both endpoints have."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from glasschat.engine.api import Model
from glasschat.engine.sampling.settings import SETTINGS, Sampling, with_preset
from glasschat.engine.serving.jobs import Order
from glasschat.engine.text.files import decode
from glasschat.tui.server.errors import ApiError, invalid

MOST_SAMPLES = 128
MOST_SCHEMA_CHARACTERS = 1 << 20
MOST_CANDIDATES = 20
MOST_STOPS = 64
MOST_NAMED_TOKENS = 4096  # in logit_bias, and in ban
# These say who asks, or how to bill and cache, and change no reply.
WITHOUT_EFFECT = {
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prediction",
    "cache_prompt",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
}
OWN_SETTINGS = {"preset", *SETTINGS} - {"top"}

type Short = Annotated[str, Field(max_length=1000)]
type Candidates = Annotated[int, Field(ge=0, le=MOST_CANDIDATES)]


class Fields(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class StreamOptions(Fields):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class NamedSchema(Fields):
    name: str | None = None
    description: str | None = None
    strict: bool | None = None  # every schema is held to
    content: dict[str, Any] = Field(alias="schema")


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def settings(self) -> dict[str, Any]:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise invalid("response_format", "Give a json_schema with that type, and no other.")
        if self.json_schema:
            return {"json_schema": self.json_schema.content}
        return {"json_schema": {"type": "object"}} if self.type == "json_object" else {}


class Body(BaseModel):
    """What both endpoints take. `Sampling` checks the settings that are not listed."""

    model_config = ConfigDict(strict=True, extra="allow")

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=MOST_SAMPLES)
    seed: int | None = None
    stop: Short | Annotated[list[Short], Field(max_length=MOST_STOPS)] | None = None
    logit_bias: Annotated[dict[Short, float], Field(max_length=MOST_NAMED_TOKENS)] | None = None
    ban: Annotated[list[Short | int], Field(max_length=MOST_NAMED_TOKENS)] | None = None
    repetition_penalty: float | None = None
    response_format: ResponseFormat = ResponseFormat(type="text")

    @classmethod
    def parse(cls, data: bytes) -> Self:
        try:
            fields = from_json(decode(data, "The request"), allow_inf_nan=False)
        except ValueError as error:
            message = f"The body cannot be read as JSON ({error}). Correct it."
            raise ApiError(400, "invalid_json", message) from None
        if not isinstance(fields, dict):
            raise invalid(None, "The body must be a JSON object. Correct it.")
        try:
            body = cls.model_validate({k: v for k, v in fields.items() if v is not None})
        except ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            path = ".".join(part for part in map(str, first["loc"]) if part.isidentifier())
            raise invalid(
                str(first["loc"][0]), f"{path:.80}: {first['msg']}. Correct it."
            ) from None
        if unknown := (body.model_extra or {}).keys() - OWN_SETTINGS - WITHOUT_EFFECT:
            name = min(unknown)
            message = f"The field {name!r:.60} is not supported. Leave it out."
            raise ApiError(400, "unsupported_parameter", message, name[:60])
        return body

    @property
    @abstractmethod
    def candidates(self) -> int | None:
        """How many to list beside each token. None where no probabilities are asked for."""

    @abstractmethod
    def order(self, model: Model, defaults: Mapping[str, Any]) -> tuple[Order, dict[str, Any]]:
        """With the changes to the model's own sampling. It may be called beside the engine."""

    def _settings(self) -> dict[str, Any]:
        extra = self.model_extra or {}
        settings = {name: extra[name] for name in extra.keys() & OWN_SETTINGS}
        if settings.get("top_k") == -1:  # vLLM's way to keep all
            settings["top_k"] = 0
        if self.seed is not None:
            settings["seed"] = self.seed % 2**63 if self.seed < 0 else self.seed
        if self.stop is not None:
            stops = [self.stop] if isinstance(self.stop, str) else self.stop
            settings["stop"] = list(filter(None, stops))
        if self.logit_bias is not None:
            biases = self.logit_bias.items()
            settings["logit_bias"] = [f"{'#' if k.isdecimal() else ''}{k}={v}" for k, v in biases]
        if self.ban is not None:
            settings["ban"] = self.ban
        if self.repetition_penalty is not None:
            set_once(settings, "repeat_penalty", self.repetition_penalty)
        for name, value in self.response_format.settings().items():
            set_once(settings, name, value)
        return with_preset(settings)

    def _sampling(self, model: Model, changes: Mapping[str, Any]) -> Sampling:
        sampling = model.info.sampling.with_changes({**changes, "top": self.candidates or 0})
        if len(sampling.json_schema or "") > MOST_SCHEMA_CHARACTERS:
            raise invalid("json_schema", "The schema is larger than 1 MB. Simplify it.")
        return sampling.seeded()


def set_once(settings: dict[str, Any], name: str, value: Any) -> None:
    if settings.setdefault(name, value) != value:
        raise invalid(name, f"Two fields give {name} different values. Keep one.")
