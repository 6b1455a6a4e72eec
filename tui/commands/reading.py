"""`glasschat tokenize` and `glasschat score`"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
lazy from rich.text import Text

from glasschat.engine.steps import Step, perplexity
from glasschat.tui.commands import options
from glasschat.tui.commands.inputs import read_input, read_text_or_chat
from glasschat.tui.commands.loading import load_plainly
from glasschat.tui.commands.output import (
    candidate_json,
    emit,
    note_control_tokens,
    notice,
    progress,
    show,
    terminal_width,
    write,
)
from glasschat.tui.settings import edits_from
from glasschat.tui.text import plural, token_label
from glasschat.weights.common.errors import UsageError
lazy from glasschat.engine.text.tokenizer import Tokenizer
lazy from glasschat.tui.drawing.palette import Palette
lazy from glasschat.tui.drawing.tokens import COLOURINGS, TokenFlow, flowing_label, legend
lazy from glasschat.weights.checkpoint import open_text


@click.command()
@options.text_options
@options.json_option
@options.model_options
def tokenize(text: str | None, file: Sequence[Path], as_json: bool, **flags: Any) -> None:
    """Show the tokens of TEXT."""
    wanted = options.setup_from(flags).options
    text = read_input(text, file)
    setup = open_text(
        wanted.model_to_open(progress),
        adapter=wanted.adapter,
        revision=wanted.revision,
        tokenizer=wanted.tokenizer,
        report=progress,
    )
    tokenizer = Tokenizer(setup)
    ids = tokenizer.document(text, controls=wanted.special)
    if not wanted.special:
        note_control_tokens(text, tokenizer.controls)

    def line(token: int) -> str:
        if as_json:
            return json.dumps({"type": "token", "id": token, "text": tokenizer.text(token)}) + "\n"
        return f"{token:>7}  {token_label(tokenizer.piece(token))}\n"

    lines = {token: line(token) for token in set(ids)}
    write("".join(lines[token] for token in ids))
    if not as_json:
        notice(plural(len(ids), "token"))


@click.command()
@options.text_options
@options.messages_option
@options.top_option
@options.json_option
@options.model_options
@options.edit_options
def score(
    text: str | None,
    file: Sequence[Path],
    messages: Sequence[Path],
    as_json: bool,
    top: int,
    **flags: Any,
) -> None:
    """Show how probable each token of TEXT was."""
    setup = options.setup_from(flags)
    prompt = read_text_or_chat(text, file, messages)
    model = load_plainly(setup, prompt, edits_from(options.given(flags)))
    ids = model.text_ids(prompt)
    if len(ids) < 2:
        raise UsageError(
            "The text is one token, and the first has no probability. Give a longer text."
        )
    if len(ids) > model.info.context:
        notice(
            f"Its {len(ids):,} tokens are read in overlapping windows of {model.info.context:,}."
        )
    if as_json:
        _emit_scores(model.score(ids, top))
    else:
        _show_scores(model.tokenizer.piece(ids[0]), model.score(ids, 0))


def _emit_scores(steps: Iterable[Step]) -> None:
    logprobs = []
    for step in steps:
        logprobs.append(step.logprob)
        top = [candidate_json(candidate) for candidate in step.top]
        emit(type="token", **candidate_json(step.chosen), rank=step.rank, top=top)
    emit(type="end", perplexity=perplexity(sum(logprobs), len(logprobs)))


def _show_scores(first_piece: bytes, steps: Iterable[Step]) -> None:
    """Each line is printed as soon as it is full."""
    palette = Palette()
    colouring = COLOURINGS[0]
    flow = TokenFlow(terminal_width(), [flowing_label(first_piece)])
    styles = [palette.muted]
    logprobs = []
    shown = 0
    for step in steps:
        logprobs.append(step.logprob)
        flow.extend([flowing_label(step.chosen.piece)])
        styles.append(colouring.style(step, palette))
        if shown < len(flow) - 1:
            show(flow.line(row, styles.__getitem__) for row in range(shown, len(flow) - 1))
            shown = len(flow) - 1
    count = len(logprobs)
    key = legend("model probability", colouring.legend, palette.surprise, palette)
    summary = f"perplexity {perplexity(sum(logprobs), count):.2f} over {plural(count, 'token')}"
    show([flow.line(shown, styles.__getitem__), Text(), key, Text(summary)])
