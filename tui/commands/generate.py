"""`glasschat generate`"""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from glasschat.engine.steps import Message, Prompt, Step, check_prompt
from glasschat.tui.commands import options
from glasschat.tui.commands.output import candidate_json, emit, notice, progress, write
from glasschat.tui.files import parse_json, parse_messages
from glasschat.weights.errors import UsageError

if TYPE_CHECKING:
    from glasschat.engine.generation.loop import Generation

MAX_MESSAGES_BYTES = 16 << 20
ENDINGS = {
    "length": "The reply reached --max-tokens.",
    "window": (
        "The reply filled the context window, with no older turn left to drop. Raise --context."
    ),
}


@click.command()
@options.text_options
@click.option(
    "--messages",
    type=options.FILE,
    metavar="FILE",
    help="A JSON list of role and content messages.",
)
@options.json_option
@options.model_options
@options.sampling_options
def generate(
    text: str | None,
    file: Path | None,
    messages: Path | None,
    as_json: bool,
    raw: bool,
    **flags: Any,
) -> None:
    """Stream one reply to TEXT."""
    if raw and (messages or flags["system"]):
        raise UsageError(
            "--raw uses no chat template, so it takes neither --messages nor --system."
        )
    setup, turns = options.setup_from(flags), []
    if messages:
        turns = parse_messages(
            parse_json(options.read_source(messages, MAX_MESSAGES_BYTES), messages), messages
        )
    if text or file or not messages:
        turns.append(Message("user", options.read_input(text, file)))
    check_prompt(turns[0].content if raw else turns)
    from glasschat.engine.loader import open_model

    model = open_model(setup.options, progress)
    info = model.info
    if setup.system and (flags["system"] or turns[0].role != "system"):
        turns = [Message("system", setup.system), *turns[turns[0].role == "system" :]]
    plain = raw or not (info.chat or messages or flags["system"])
    prompt: Prompt = turns[-1].content if plain else turns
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
        )
    elif sys.stderr.isatty():
        notice(f"{info.label} · seed {generation.sampling.seed}")
    if dropped:
        notice(
            f"The oldest {dropped:,} tokens were dropped to fit the context window of "
            f"{info.context:,}."
        )
    _stream(generation, dropped, as_json=as_json)


def _token_json(step: Step) -> dict[str, Any]:
    return candidate_json(step.chosen) | {
        "text": step.text,
        "rank": step.rank or None,
        "entropy": step.entropy,
        "draw": step.draw.value if step.draw else None,
        "top": [candidate_json(candidate) for candidate in step.top],
    }


def _stream(generation: "Generation", dropped: int, *, as_json: bool) -> None:
    written: list[str] = []

    def finish(reason: str | None) -> None:
        text = "".join(written)
        if as_json:
            full = reason == "window"
            emit(type="end", reason="length" if full else reason, text=text, window_full=full)
        elif text and not text.endswith("\n"):
            write("\n")
        if reason == "window" or (reason == "length" and sys.stderr.isatty()):
            notice(ENDINGS[reason])

    cut = None
    try:
        for step in generation:
            if (
                step.dropped != cut
                and (now := generation.source.dropped_tokens(cut := step.dropped)) != dropped
            ):
                dropped = now
                if as_json:
                    emit(type="truncated", dropped_tokens=dropped)
                else:
                    notice(
                        f"[The context window filled: the oldest {dropped:,} tokens are now "
                        "dropped.]"
                    )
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
