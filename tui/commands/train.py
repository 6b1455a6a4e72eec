"""`glasschat train`"""

import shlex
import signal
from dataclasses import fields
from pathlib import Path
from threading import Event
from typing import Any

import click
lazy from rich.text import Text

from glasschat.engine.options import MAX_THREADS
from glasschat.engine.sampling.settings import spelled
from glasschat.engine.training.recipe import MAX_CORPUS_BYTES, Recipe
from glasschat.tui.commands import options
from glasschat.tui.commands.inputs import read_source
from glasschat.tui.commands.output import emit, notice, progress, show, terminal_width, write
from glasschat.tui.drawing.text import one_line
lazy from glasschat.engine.machine import usable_cores
lazy from glasschat.engine.training.trainer import Trainer
lazy from glasschat.tui.drawing.charts import plot, sparkline
lazy from glasschat.tui.drawing.palette import Palette


def _recipe_options(command: Any) -> Any:
    for field in reversed(fields(Recipe)):
        command = click.option(
            f"--{spelled(field.name)}", default=field.default, show_default=True
        )(command)
    return command


@click.command()
@click.argument("corpus", type=options.FILE)
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    required=True,
    metavar="FOLDER",
    help="Run again with the same folder to resume.",
)
@_recipe_options
@click.option("--device", default="cpu", show_default=True)
@click.option("--threads", type=click.IntRange(1, MAX_THREADS), metavar="N")
@options.json_option
def train(
    corpus: Path, output: Path, device: str, threads: int | None, as_json: bool, **flags: Any
) -> None:
    """Learn a vocabulary and a small model from the text in CORPUS."""
    recipe, text = Recipe(**flags), read_source(corpus, MAX_CORPUS_BYTES)
    trainer = Trainer(text, output, recipe, device, threads or usable_cores(), progress)
    notice(
        f"Training {trainer.parameters:,} parameters from step {trainer.step:,} to "
        f"{recipe.steps:,}."
    )
    interrupted = Event()
    previous = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        for checkup in trainer.run(interrupted):
            if as_json:
                emit(**checkup._asdict())
                continue
            curve = sparkline(
                [c.held_out_loss / trainer.history[0].held_out_loss for c in trainer.history], 24
            )
            losses = (
                f"training loss {checkup.training_loss:.3f}  held-out {checkup.held_out_loss:.3f}"
            )
            write(f"step {checkup.step:>5}  {losses}  {curve}\n    {one_line(checkup.sample)}\n")
    finally:
        signal.signal(signal.SIGINT, previous)
    if not as_json and len(trainer.history) > 1:
        marks = [(c.step, c.training_loss, "•") for c in trainer.history]
        marks += [(c.step, c.held_out_loss, "o") for c in trainer.history]
        show(
            [
                Text(),
                Text("loss by step: • training, o held-out"),
                *plot(marks, min(terminal_width(), 72), 12, Palette(), ".2f"),
            ]
        )
    if interrupted.is_set():
        notice(f"Saved at step {trainer.step:,}. Run the same command to resume.")
        raise KeyboardInterrupt
    notice(f"Done. Try it with: glasschat -m {shlex.quote(str(output))}")
