"""`glasschat generate`"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from glasschat.engine.options import ModelInfo
from glasschat.engine.steps import Message, Prompt, Step, check_prompt
from glasschat.engine.text.message_files import read_prompt
from glasschat.tui.commands import inputs, options
from glasschat.tui.commands.output import (
    candidate_json,
    emit,
    note_control_tokens,
    notice,
    progress,
    write,
)
from glasschat.weights.common.errors import GlasschatError, UsageError

if TYPE_CHECKING:
    from glasschat.engine.generation.loop import Generation


def _read_prompt(text: str | None, files: Sequence[Path], message_files: Sequence[Path]) -> Prompt:
    """The files' messages in order, and then any text as the user's. A raw export is its text."""
    if not message_files:
        return [Message("user", inputs.read_input(text, files))]
    messages: list[Message] = []
    for path in message_files:
        with inputs.open_source(path) as (stream, name):
            read = read_prompt(stream, name)
        if not isinstance(read, str):
            messages += read
        elif len(message_files) == 1:
            return read + inputs.joined_input(text, files)
        else:
            raise UsageError(f"{name} is an exported raw text, not a chat. Give it alone.")
    if added := inputs.joined_input(text, files):
        messages.append(Message("user", added))
    return messages


def _with_system(messages: Sequence[Message], system: str, *, outranks: bool) -> list[Message]:
    first, *rest = messages
    if first.role != "system":
        return [Message("system", system), first, *rest]
    return [first._replace(content=system) if outranks else first, *rest]


@click.command()
@options.text_options
@click.option(
    "--messages",
    type=options.FILE,
    metavar="FILE",
    multiple=True,
    help="Earlier messages: JSON, JSON lines or an export. Repeatable.",
)
@options.json_option
@options.model_options
@options.sampling_options
def generate(
    text: str | None, file: Sequence[Path], messages: Sequence[Path], as_json: bool, **flags: Any
) -> None:
    """Stream one reply to TEXT."""
    wants_chat = bool(messages or flags["system"])
    if flags["raw"] and wants_chat:
        raise UsageError(
            "--raw uses no chat template, so it takes neither --messages nor --system."
        )
    setup = options.setup_from(flags)
    prompt = _read_prompt(text, file, messages)
    if isinstance(prompt, str) and flags["system"]:
        raise UsageError("An exported raw text uses no chat template. Leave out --system.")
    if setup.raw and not wants_chat and not isinstance(prompt, str):
        prompt = prompt[-1].content
    check_prompt(prompt)
    from glasschat.engine.loader import open_model

    model = open_model(setup.options, progress)
    info = model.info
    for message in info.notices:
        notice(message)
    if not info.chat and not wants_chat and not isinstance(prompt, str):
        prompt = prompt[-1].content
    if isinstance(prompt, str):
        note_control_tokens(prompt, info.controls)
    elif setup.system:
        prompt = _with_system(prompt, setup.system, outranks=bool(flags["system"]))
    sampling = info.sampling.with_changes({"top": 10} | setup.sampling)
    generation = model.generate(prompt, sampling, report=progress)
    dropped = generation.source.dropped_tokens()
    if as_json:
        emit(
            type="start",
            prompt_ids=generation.prompt_ids,
            dropped_tokens=dropped,
            backend=info.backend,
            precision=info.precision,
            seed=generation.sampling.seed,
            model=info.name,
            estimated=not info.counts_tokens,
        )
    elif sys.stderr.isatty():
        notice(f"{info.label} · seed {generation.sampling.seed}")
    if dropped:
        notice(_dropped_notice(dropped, info))
    _stream(generation, dropped, info, as_json=as_json)
    _report_ending(generation, info)


def _dropped_notice(tokens: int, info: ModelInfo) -> str:
    count = f"{tokens:,}" if info.counts_tokens else f"{tokens:,} or so"
    size = f" of {info.context:,}" if info.context else ""
    return f"The oldest {count} tokens were dropped to fit the context window{size}."


def _report_ending(generation: "Generation", info: ModelInfo) -> None:
    widen = "Raise --context." if info.spec else "Give the server a larger one."
    endings = {
        "length": "The reply reached the token limit. Raise --max-tokens for more.",
        "window": f"The reply filled the context window, with no older turn left to drop. {widen}",
    }
    ending = endings.get(generation.reason or "")
    if not generation.meets_constraint:
        kind = "regex" if generation.sampling.regex is not None else "JSON schema"
        ending = ending or "The reply met a stop string. Leave out --stop."
        raise GlasschatError(f"The output does not match the {kind}. {ending}")
    if ending:
        notice(ending)


def _token_json(step: Step) -> dict[str, Any]:
    return candidate_json(step.chosen) | {
        "text": step.text,
        "rank": step.rank or None,
        "entropy": step.entropy,
        "draw": step.draw.value if step.draw else None,
        "top": [candidate_json(candidate) for candidate in step.top],
    }


def _stream(generation: "Generation", dropped: int, info: ModelInfo, *, as_json: bool) -> None:
    written: list[str] = []

    def finish(reason: str | None) -> None:
        text = "".join(written)
        if as_json:
            full = reason == "window"
            emit(type="end", reason="length" if full else reason, text=text, window_full=full)
        elif text and not text.endswith("\n"):
            write("\n")

    cut = None
    try:
        for step in generation:
            if step.dropped != cut:
                cut = step.dropped
                before, dropped = dropped, generation.source.dropped_tokens(cut)
                if dropped != before and as_json:
                    emit(type="truncated", dropped_tokens=dropped)
                elif dropped != before:
                    notice(f"[{_dropped_notice(dropped, info)}]")
            written.append(step.text)
            if as_json:
                emit(type="token", **_token_json(step))
            else:
                write(step.text)
    except KeyboardInterrupt:
        with suppress(OSError):
            finish("cancelled")
        raise
    finish(generation.reason)
