"""`glasschat generate`"""

import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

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
from glasschat.tui.commands.recording import Recording, add_input, conversation_from
from glasschat.tui.conversations.attachments import Draft
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.remembered import remember, setup_for
from glasschat.tui.settings import Setup, load_settings
from glasschat.weights.common.errors import GlasschatError, UsageError
lazy from glasschat.engine.api import Model
lazy from glasschat.engine.generation.loop import Generation
lazy from glasschat.engine.generation.remote import RemoteModel
lazy from glasschat.engine.loader import open_model
lazy from glasschat.tui.conversations.store import Store


def _read_prompt(
    text: str | None, files: Sequence[Path], message_files: Sequence[Path]
) -> tuple[Prompt, Draft]:
    """The files' messages in order, and then any text as the user's. A raw export is its text.

    Also returns that last text by itself.
    """
    messages: list[Message] = []
    for path in message_files:
        with inputs.open_source(path) as (stream, name):
            read = read_prompt(stream, name)
        if not isinstance(read, str):
            messages += read
        elif len(message_files) == 1:
            added = inputs.read_draft(text, files)
            return read + added.message, added
        else:
            raise UsageError(f"{name} is an exported raw text, not a chat. Give it alone.")
    added = inputs.read_draft(text, files)
    if added.message or not message_files:
        messages.append(Message("user", inputs.required(added.message)))
    return messages, added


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
@click.option("--save", is_flag=True, help="Store the exchange as a new conversation.")
@click.option(
    "-c",
    "--continue",
    "resume",
    is_flag=True,
    help="Continue the last conversation, with its model and settings, and store the reply.",
)
@options.json_option
@options.model_options
@options.sampling_options
def generate(
    text: str | None,
    file: Sequence[Path],
    messages: Sequence[Path],
    save: bool,
    resume: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Stream one reply to TEXT."""
    if flags["raw"] and (messages or flags["system"]):
        raise UsageError(
            "--raw uses no chat template, so it takes neither --messages nor --system."
        )
    if (save or resume) and options.saving_is_off():
        raise UsageError("--save and -c store the reply. Leave them out, or --no-save.")
    if resume and messages:
        raise UsageError("-c and --messages each give the earlier messages. Give only one.")
    with closing(Store(store_path())) if save or resume else nullcontext() as store:
        if store and resume:
            request = _continued(store.load("last"), text, file, flags)
        else:
            request = _begun(text, file, messages, flags, save=save)
        _answer(request, store, as_json=as_json)


# A NamedTuple evaluates its fields' types, which would import both. An alias waits.
type _AnyModel = Model | RemoteModel


class _Request(NamedTuple):
    setup: Setup
    model: _AnyModel
    prompt: Prompt
    conversation: Conversation | None  # where the reply is to be stored


def _open_model(setup: Setup) -> _AnyModel:
    model = open_model(setup.options, progress)
    for message in model.info.notices:
        notice(message)
    return model


def _begun(
    text: str | None,
    files: Sequence[Path],
    message_files: Sequence[Path],
    flags: dict[str, Any],
    *,
    save: bool,
) -> _Request:
    wants_chat = bool(message_files or flags["system"])
    setup = options.setup_from(flags)
    prompt, added = _read_prompt(text, files, message_files)
    if isinstance(prompt, str) and flags["system"]:
        raise UsageError("An exported raw text uses no chat template. Leave out --system.")
    if setup.raw and not wants_chat:
        prompt = added.message
    check_prompt(prompt)
    model = _open_model(setup)
    if not model.info.chat and not wants_chat:
        prompt = added.message
    if setup.system and not isinstance(prompt, str):
        prompt = _with_system(prompt, setup.system, outranks=bool(flags["system"]))
    return _Request(setup, model, prompt, conversation_from(prompt, added) if save else None)


def _continued(
    conversation: Conversation, text: str | None, files: Sequence[Path], flags: dict[str, Any]
) -> _Request:
    if conversation.raw and (flags["raw"] is False or flags["system"]):
        raise UsageError("The last conversation is a raw text. Leave out --no-raw and --system.")
    if flags["raw"] and not conversation.raw:
        raise UsageError("The last conversation is a chat. Leave out --raw, or -c.")
    settings = load_settings()
    given = options.given(flags)
    setup = settings.setup(given)  # a bad flag is refused as such
    remembered, problem = setup_for(conversation, settings, given)
    if problem and not given.keys() & {"model", "adapter", "server"}:
        raise GlasschatError(f"{problem} Give -m the model to go on with.")
    if problem:
        notice(problem)
    setup = remembered or setup
    if "system" in given:
        conversation.system = setup.system or ""
    add_input(conversation, inputs.read_draft(text, files))
    check_prompt(conversation.prompt(conversation.leaf, ""))
    model = _open_model(setup)
    prompt = conversation.prompt(conversation.leaf, model.info.vocabulary)
    return _Request(setup, model, prompt, conversation)


def _answer(request: _Request, store: Store | None, *, as_json: bool) -> None:
    setup, model, prompt, conversation = request
    info = model.info
    if isinstance(prompt, str):
        note_control_tokens(prompt, info.controls)
    sampling = info.sampling.with_changes({"top": 10} | setup.sampling)
    generation = model.generate(prompt, sampling, report=progress)
    recording = None
    if store and conversation:
        remember(conversation, setup.options, setup.sampling)
        recording = Recording(store, conversation, info, generation.sampling)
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
    try:
        _stream(generation, dropped, info, recording, as_json=as_json)
    finally:
        if recording:
            recording.finish(generation.reason)
    _report_ending(generation, info)


def _dropped_notice(tokens: int, info: ModelInfo) -> str:
    count = f"{tokens:,}" if info.counts_tokens else f"{tokens:,} or so"
    size = f" of {info.context:,}" if info.context else ""
    return f"The oldest {count} tokens were dropped to fit the context window{size}."


def _report_ending(generation: Generation, info: ModelInfo) -> None:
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


def _stream(
    generation: Generation,
    dropped: int,
    info: ModelInfo,
    recording: Recording | None,
    *,
    as_json: bool,
) -> None:
    written: list[str] = []

    def finish(reason: str | None) -> None:
        text = "".join(written)
        if as_json:
            full = reason == "window"
            stored = {"conversation": recording.conversation.id} if recording and written else {}
            reason = "length" if full else reason
            emit(type="end", reason=reason, text=text, window_full=full, **stored)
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
            if recording:
                recording.add(step)
            if as_json:
                emit(type="token", **_token_json(step))
            else:
                write(step.text)
    except KeyboardInterrupt:
        with suppress(OSError):
            finish("cancelled")
        raise
    finish(generation.reason)
