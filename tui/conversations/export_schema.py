"""What a JSON export must hold. It may come from anywhere, so it is checked before it is read."""

from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

type Text = Annotated[str, Field(min_length=0)]  # any limit makes pydantic refuse a lone surrogate
type Count = Annotated[int, Field(ge=0, lt=2**32)]
type Amount = Annotated[float, Field(ge=0, le=2**40)]
type Share = Annotated[float, Field(ge=0, le=2)]  # rounding may take it past 1
type Logprob = Annotated[float, Field(ge=-1e38, le=1)]
type Date = Annotated[float, Field(ge=0, le=2**34)]  # Windows knows no date after 3000
type Scalar = str | bool | int | float | None

# These three are lists in the file, in the order of the fields of their classes in `engine.steps`.
type CandidateRow = tuple[Count, Text, Logprob | None, Count, Share | None, Text | None]
type StageRow = tuple[Text, Text, Count, bool]
type StepRow = tuple[
    tuple[CandidateRow],  # chosen
    list[CandidateRow],  # top
    list[CandidateRow],  # promoted
    Share,  # rest
    Amount | None,  # entropy
    list[StageRow],
    tuple[Share, Share, Share] | None,  # draw
    Text,
    bool,  # forced
    bool,  # ends
    Count,  # dropped
    Count,  # context_tokens
]


class Attached(TypedDict):
    name: Text
    characters: Count
    tokens: NotRequired[Count | None]


class Reply(TypedDict):
    model: Text
    vocabulary: Text
    reason: Text | None
    ids: list[int]
    logprob: Annotated[float, Field(ge=-1e300, le=2**40)]
    dropped: Count
    context_tokens: Count
    sampling: dict[str, Any]
    edits: NotRequired[dict[str, Any]]


@with_config(ConfigDict(extra="allow"))
class Entry(TypedDict):
    """A message. Its role, content and tool calls are left to the reader of messages."""

    parent: Count | None
    selected: bool
    created: Amount
    attached: NotRequired[list[Attached]]
    rest: NotRequired[Text]
    reply: Reply | None
    steps: NotRequired[list[StepRow]]


class Heading(TypedDict):
    """All that a line of `history export --all` has beside its messages."""

    title: Text
    raw: bool
    created: Date
    updated: Date


class Export(Heading):
    system: Text
    draft: Text
    document: Text
    draft_attached: NotRequired[list[Attached]]
    # Only its shape. Its values are judged when the chat is opened.
    setup: NotRequired[dict[str, dict[str, Scalar | list[Scalar]]]]
    messages: list[Entry]


_HEADING = TypeAdapter(Heading)
_EXPORT = TypeAdapter(Export)


def checked_heading(data: dict[str, Any]) -> Heading:
    return _checked(_HEADING, data)


def checked_export(data: dict[str, Any]) -> Export:
    return _checked(_EXPORT, data)


def _checked[T](schema: TypeAdapter[T], data: dict[str, Any]) -> T:
    try:
        return schema.validate_python(data)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
