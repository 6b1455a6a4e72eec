"""Chat templates.

They come with a checkpoint, so they run sandboxed, on a budget of time and size.
"""

import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from glasschat.weights.common.errors import CheckpointError, UsageError
from glasschat.weights.common.system.dates import strftime

DEADLINE_SECONDS = 2.0
SPARE_CHARACTERS = 16 << 20  # beyond twice the messages' own length
MAX_REPEAT = 1 << 20


class _OverBudgetError(BaseException):
    """Not an `Exception`, so that nothing in Jinja can swallow it."""


class _GenerationTag(Extension):
    """`{% generation %}` marks a reply for training, and means nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(x) if isinstance(x, Sized) else abs(x) for x in (left, right)]
        if sizes[0] * sizes[1] > (MAX_REPEAT if operator == "*" else 1000):
            raise _OverBudgetError
        return super().call_binop(context, operator, left, right)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        raise SecurityError(f"it reaches outside its sandbox, for {attribute}")


def _refuse(message: str) -> NoReturn:
    raise UsageError(f"The model's chat template refuses these messages: {message:.300}")


def _to_json(value: Any, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})


@contextmanager
def _budget(seconds: float, characters: int) -> Iterator[None]:
    """A template is compiled to Python, so tracing its lines can stop any loop."""
    deadline = time.thread_time() + seconds
    wall_deadline = time.monotonic() + seconds  # never later, and many times cheaper to read

    def watch(frame: FrameType, event: str, value: Any) -> Any:
        too_long = event == "return" and isinstance(value, str | list) and len(value) > characters
        if too_long or (time.monotonic() > wall_deadline and time.thread_time() > deadline):
            raise _OverBudgetError
        return watch

    previous = sys.gettrace()
    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(previous)


@contextmanager
def _explained() -> Iterator[None]:
    advice = "Give another with --chat-template, or use --raw."
    try:
        yield
    except UsageError:
        raise
    except _OverBudgetError, MemoryError:
        raise CheckpointError(
            f"The model's chat template runs too long or grows too large. {advice}"
        ) from None
    except Exception as error:  # a template can raise anything that Python can
        raise CheckpointError(
            f"The model's chat template failed: {error!s:.200}. {advice}"
        ) from error


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        sandbox = _Sandbox(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[loopcontrols, _GenerationTag],
            optimized=False,
        )
        sandbox.filters["tojson"] = _to_json
        now = datetime.now().astimezone()  # fixed here: a change of date would spoil the cache
        date = partial(strftime, now)
        variables = {"raise_exception": _refuse, "strftime_now": date, **special_tokens}
        self._sandbox = sandbox
        self._source = source
        self._variables = variables
        self._compiled: jinja2.Template | None = None

    @property
    def source(self) -> str:
        return self._source

    def render(self, turns: Sequence[Mapping[str, Any]], **switches: Any) -> str:
        """The switches are variables of the template, such as `enable_thinking`."""
        switches = {"add_generation_prompt": True, "tools": None, "documents": None} | switches
        with _explained():
            limit = SPARE_CHARACTERS + 2 * len(str([turns, switches]))
            self._compiled = self._compiled or self._sandbox.from_string(
                self._source, self._variables
            )
            pieces = []
            length = 0
            stream = self._compiled.generate(messages=turns, **switches)
            with _budget(DEADLINE_SECONDS + len(turns) / 1000, limit):
                for piece in stream:
                    pieces.append(piece)
                    if (length := length + len(piece)) > limit:
                        raise _OverBudgetError
            return "".join(pieces)
