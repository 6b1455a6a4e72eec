"""`glasschat generate`"""

import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, cast

import click

from glasschat.engine.edits import SERVER_TAKES_NO_EDITS
from glasschat.engine.generation.tally import MOST_SAMPLES
from glasschat.engine.steps import Message, Prompt, check_prompt, with_tools
from glasschat.tui.commands import inputs, options
from glasschat.tui.commands.output import note_control_tokens, notice, progress
from glasschat.tui.commands.recording import Recording, add_input, conversation_from, store_samples
from glasschat.tui.commands.replies import ReplyPrinter, SamplesPrinter, print_reply, report_endings
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.remembered import remember, setup_for
from glasschat.tui.settings import Setup, edits_from, load_settings
from glasschat.weights.common.errors import GlasschatError, UsageError
lazy from glasschat.engine.api import Model
lazy from glasschat.engine.generation.batch import Batch
lazy from glasschat.engine.generation.loop import Generation
lazy from glasschat.engine.generation.remote import RemoteModel
lazy from glasschat.engine.loader import open_model
lazy from glasschat.tui.conversations.store import Store


def _with_system(messages: Sequence[Message], system: str, *, outranks: bool) -> list[Message]:
    first, *rest = messages
    if first.role != "system":
        return [Message("system", system), first, *rest]
    return [first._replace(content=system) if outranks else first, *rest]


@click.command()
@options.text_options
@options.messages_option
@click.option(
    "-n",
    "--samples",
    type=click.IntRange(1, MOST_SAMPLES),
    metavar="N",
    help="Draw N replies at once, with seed, seed + 1 and so on.",
)
@click.option(
    "--tools",
    type=options.FILE,
    metavar="FILE",
    multiple=True,
    callback=options.only_one,
    help="Offer the tools of an OpenAI `tools` list. None is ever run.",
)
@click.option(
    "--tool-choice",
    metavar="auto|required|NAME",
    help="Whether the reply must be a call, or a call of that tool.",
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
@options.edit_options
@options.sampling_options
def generate(
    text: str | None,
    file: Sequence[Path],
    messages: Sequence[Path],
    samples: int | None,
    tools: Path | None,
    tool_choice: str | None,
    save: bool,
    resume: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Stream one reply to TEXT, or draw many."""
    if flags["raw"] and (messages or flags["system"]):
        raise UsageError(
            "--raw uses no chat template, so it takes neither --messages nor --system."
        )
    if (save or resume) and options.saving_is_off():
        raise UsageError("--save and -c store the reply. Leave them out, or --no-save.")
    if resume and messages:
        raise UsageError("-c and --messages each give the earlier messages. Give only one.")
    offered = inputs.read_tools_file(tools) if tools else ""
    if offered and flags["raw"]:
        raise UsageError("--raw uses no chat template, so it takes no --tools.")
    with closing(Store(store_path())) if save or resume else nullcontext() as store:
        if store and resume:
            request = _continued(store.load("last"), text, file, offered, flags)
        else:
            request = _begun(text, file, messages, offered, flags, save=save)
        if offered or tool_choice:
            if request.setup.options.server:
                raise UsageError("A server's calls are not read. Leave out --server, or the tools.")
            request = request._replace(tool_choice=tool_choice or "auto")
        _answer(request, store, samples, as_json=as_json)


# A NamedTuple evaluates its fields' types, which would import both. An alias waits.
type _AnyModel = Model | RemoteModel


class _Request(NamedTuple):
    setup: Setup
    model: _AnyModel
    prompt: Prompt
    conversation: Conversation | None  # where the reply is to be stored
    tool_choice: str | None = None

    @property
    def conversation_id(self) -> str | None:
        return self.conversation.id if self.conversation else None


def _open_model(setup: Setup, given: dict[str, Any]) -> _AnyModel:
    edits = edits_from(given, setup.edits)
    if edits and setup.options.server:
        raise UsageError(SERVER_TAKES_NO_EDITS)
    model = open_model(setup.options, progress)
    for message in model.info.notices:
        notice(message)
    # `isinstance` would import the whole engine for a server.
    return cast("Model", model).with_edits(edits, progress) if edits else model


def _begun(
    text: str | None,
    files: Sequence[Path],
    message_files: Sequence[Path],
    tools: str,
    flags: dict[str, Any],
    *,
    save: bool,
) -> _Request:
    wants_chat = bool(message_files or tools or flags["system"])
    given = options.given(flags)
    setup = load_settings().setup(given)
    prompt, added = inputs.read_chat(text, files, message_files)
    if isinstance(prompt, str) and flags["system"]:
        raise UsageError("An exported raw text uses no chat template. Leave out --system.")
    if setup.raw and not wants_chat:
        prompt = added.message
    check_prompt(prompt)
    model = _open_model(setup, given)
    if not model.info.chat and not wants_chat:
        prompt = added.message
    if setup.system and not isinstance(prompt, str):
        prompt = _with_system(prompt, setup.system, outranks=bool(flags["system"]))
    if tools and not isinstance(prompt, str):
        prompt = with_tools(prompt, tools)
    return _Request(setup, model, prompt, conversation_from(prompt, added) if save else None)


def _continued(
    conversation: Conversation,
    text: str | None,
    files: Sequence[Path],
    tools: str,
    flags: dict[str, Any],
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
    if tools:
        conversation.leaf.tools = tools
        conversation.touch(conversation.leaf)
    check_prompt(conversation.prompt(conversation.leaf, ""))
    model = _open_model(setup, given)
    prompt = conversation.prompt(conversation.leaf, model.info.vocabulary)
    return _Request(setup, model, prompt, conversation)


def _answer(request: _Request, store: Store | None, count: int | None, *, as_json: bool) -> None:
    setup, model, prompt, conversation, tool_choice = request
    info = model.info
    if isinstance(prompt, str):
        note_control_tokens(prompt, info.controls)
    sampling = info.sampling.with_changes({"top": 10} | setup.sampling).seeded()
    if not as_json and (sys.stderr.isatty() or info.edits):
        notice(f"{info.label} · seed {sampling.seed}{' and up' if count else ''}")
    if conversation:
        remember(conversation, setup.options, setup.sampling, info.edits)
    calls: dict[str, Any] = {"tool_choice": tool_choice} if tool_choice else {}
    if count is None:
        generation = model.generate(prompt, sampling, report=progress, **calls)
        _write_one(generation, request, store, as_json=as_json)
    else:
        batch = model.sample(prompt, count, sampling, report=progress, **calls)
        _write_many(batch, count, request, store, as_json=as_json)


def _write_one(
    generation: Generation, request: _Request, store: Store | None, *, as_json: bool
) -> None:
    info = request.model.info
    conversation = request.conversation
    printer = ReplyPrinter(generation, info, request.conversation_id, as_json=as_json)
    recording = None
    if store and conversation:
        recording = Recording(store, conversation, info, generation.sampling)
    try:
        print_reply(printer, recording.add if recording else None)
    finally:
        if recording:
            recording.finish(generation.reason)
    report_endings([generation], info)


def _write_many(
    batch: Batch, count: int, request: _Request, store: Store | None, *, as_json: bool
) -> None:
    info = request.model.info
    conversation = request.conversation
    printer = SamplesPrinter(batch, count, info, request.conversation_id, as_json=as_json)
    try:
        printer.run()
    finally:
        if store and conversation:
            store_samples(store, conversation, info, printer.samples)
    report_endings(batch.replies, info)
