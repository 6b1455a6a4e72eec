"""`glasschat train`"""

import glob
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any

import click

from glasschat.engine.options import MAX_THREADS
from glasschat.engine.sampling.settings import spelled
from glasschat.engine.steps import piece_text
from glasschat.engine.text import files
from glasschat.engine.training.recipe import MAX_CORPUS_BYTES, AdapterRecipe, Recipe
from glasschat.engine.training.reports import Update
from glasschat.tui.commands import options
from glasschat.tui.commands.inputs import open_source
from glasschat.tui.commands.output import emit, notice, progress, show, terminal_canvas, write
from glasschat.tui.settings import Settings, load_settings
from glasschat.tui.text import plural
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.paths import expand_home
from glasschat.weights.common.progress import Progress
from glasschat.weights.common.system.processes import STOP_SIGNALS
from glasschat.weights.common.system.shell import as_argument
lazy from glasschat.engine.training.data import Source, read_corpus, read_records
lazy from glasschat.engine.training.fine_tuning import FineTuning
lazy from glasschat.engine.training.pretraining import Pretraining
lazy from glasschat.engine.training.saving import check_folder
lazy from glasschat.engine.training.task import Task
lazy from glasschat.engine.training.trainer import Trainer, prepare_device
lazy from glasschat.tui.app import check_settings
lazy from glasschat.tui.drawing.training import RunView, checkup_text, summary_lines
lazy from glasschat.tui.screens.training import watch


def _setting(name: str, meaning: str, with_base: object = None) -> Callable[[Any], Any]:
    """Its default is left to the recipe, since each kind of run has its own."""
    default = getattr(Recipe, name, None)
    tuned = with_base or getattr(AdapterRecipe, name, None)
    shown = f"{default or tuned or 0}"
    if default and tuned:
        shown += f"; with --base, {tuned}"
    is_float = isinstance(default, float)
    return click.option(
        f"--{spelled(name)}",
        type=float if is_float else int,
        metavar="X" if is_float else "N",
        help=f"{meaning} Default: {shown}.",
    )


@click.command()
@click.argument("data", type=options.FILE, nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    required=True,
    metavar="FOLDER",
    help="Run again with the same folder to resume.",
)
@click.option("--base", metavar="MODEL", help="Fine-tune a LoRA adapter for this model.")
@_setting("steps", "How long to train.", with_base="three times through the data")
@_setting("batch", "Examples in a step.")
@_setting("context", "The most tokens in an example.", with_base="256, or 2048 for a chat")
@_setting("learning_rate", "At its peak.")
@_setting("seed", "Of the first weights and the order of examples.")
@_setting("vocab_size", "Of a new model.")
@_setting("width", "Of a new model.")
@_setting("layers", "Of a new model.")
@_setting("rank", "Of an adapter.")
@click.option("--chat-template", type=options.FILE, metavar="FILE", help="For --base, in Jinja.")
@click.option("--device", default="cpu", show_default=True)
@click.option("--threads", type=click.IntRange(1, MAX_THREADS), metavar="N")
@options.json_option
def train(
    data: Sequence[Path],
    output: Path,
    base: str | None,
    device: str,
    threads: int | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Learn a small model from the text in DATA, or with --base, fine-tune on its text or chats."""
    given = {name: value for name, value in flags.items() if value is not None}
    settings = None if as_json else _screen_settings()
    task: Task
    if base is None:
        _refuse_flags(given, Recipe, "is for fine-tuning. Add --base MODEL, or leave it out.")
        recipe = Recipe(**given)
        text = read_corpus(_read_sources(data))
        check_folder(output)
        task = Pretraining(text, recipe, prepare_device(device, threads), progress)
        title = "Training a new model"
    else:
        template = given.pop("chat_template", None)
        _refuse_flags(given, AdapterRecipe, "shapes a new model, and not --base. Leave it out.")
        tuning = AdapterRecipe(**given)
        records = read_records(_read_sources(data))
        check_folder(output)
        where = prepare_device(device, threads)
        task = FineTuning(records, base, tuning, where, progress, template)
        title = f"Fine-tuning {task.base.name}"
        _describe(task)
    _run(Trainer(task, output), title, settings, as_json=as_json)
    notice(f"Done. Try it with: glasschat -m {as_argument(str(output))}")


def _refuse_flags(given: dict[str, Any], recipe: type, reason: str) -> None:
    for name in sorted(given.keys() - {field.name for field in fields(recipe)}):
        raise UsageError(f"--{spelled(name)} {reason}")


def _screen_settings() -> Settings | None:
    """None where there is no terminal for a live screen."""
    in_terminal = sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()
    if not in_terminal or os.environ.get("TERM") == "dumb":
        return None
    settings = load_settings()
    check_settings(settings)
    return settings


def _expanded(path: Path) -> list[Path]:
    """Windows' shells leave a pattern to the program."""
    if os.path.lexists(path):
        return [path]
    return sorted(map(Path, glob.glob(expand_home(path)))) or [path]  # noqa: PTH207


def _read_sources(paths: Sequence[Path]) -> list[Source]:
    sources = []
    size = 0
    for path in chain.from_iterable(map(_expanded, paths)):
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Name its files, as in {path / '*'}.")
        with open_source(path) as (stream, name):
            content = files.read_limited(stream, name, MAX_CORPUS_BYTES)
        size += len(content)
        if size > MAX_CORPUS_BYTES:
            raise files.too_large("The data", MAX_CORPUS_BYTES)
        sources.append(Source(name, files.decode(content, name)))
    return sources


def _describe(task: FineTuning) -> None:
    dataset = task.dataset
    for message in (*task.base.text.notices, *dataset.notices):
        notice(message)
    learned = sum(int(example.learned.sum()) for example in dataset.training)
    examples = plural(len(dataset.training), "example")
    held_out = f" Held out: {len(dataset.held_out)} more." if dataset.held_out else ""
    notice(f"Learning {plural(learned, 'token')} in {examples}.{held_out}")
    if (reached := task.schedule.steps * task.batch) < len(dataset.training):
        notice(f"These steps reach only {reached:,} of the examples. Raise --steps for all.")
    notice("Measuring the model before training…")


def _run(trainer: Trainer, title: str, settings: Settings | None, *, as_json: bool) -> None:
    steps = trainer.task.schedule.steps
    if trainer.step < steps:
        notice(
            f"Training {trainer.parameters:,} parameters from step {trainer.step:,} to {steps:,}."
        )
    else:
        notice(f"It has had {plural(trainer.step, 'step')} already. Raise --steps to train on.")
    view = RunView(title, steps, trainer.task.showcase, trainer.baseline, list(trainer.history))
    with _stopping_on_signal() as interrupted:
        updates = trainer.run(interrupted)
        if settings and trainer.step < steps:
            watch(updates, view, interrupted, settings)
        else:
            _print_checkups(updates, view, as_json=as_json)
    if not as_json and view.history:
        show(summary_lines(view, terminal_canvas()))
    if trainer.step < steps:
        notice(f"Saved at step {trainer.step:,}. Run the same command to resume.")
        raise KeyboardInterrupt


def _print_checkups(updates: Iterator[Update], view: RunView, *, as_json: bool) -> None:
    for update in updates:
        view.add(update)
        progress(Progress("Training", update.step, view.steps))
        if update.checkup and as_json:
            emit(**_checkup_json(view))
        elif update.checkup:
            write(checkup_text(view))


@contextmanager
def _stopping_on_signal() -> Iterator[Event]:
    interrupted = Event()
    previous = {
        number: signal.signal(number, lambda *_: interrupted.set())
        for number in STOP_SIGNALS
        if signal.getsignal(number) is not signal.SIG_IGN  # as `nohup` leaves it
    }
    try:
        yield interrupted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _checkup_json(view: RunView) -> dict[str, Any]:
    assert view.latest
    odds = [
        {"text": piece_text(each.piece), "probability": each.probability}
        for each in view.latest.odds
    ]
    return view.history[-1]._asdict() | {
        "gradient_norms": view.latest.gradient_norms,
        "odds": odds,
        "prompt": view.showcase.prompt,
        "expected": view.showcase.expected,
        "held_out_loss_before": view.baseline.held_out_loss,
        "sample_before": view.baseline.sample,
    }
