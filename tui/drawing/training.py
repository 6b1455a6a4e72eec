"""A training run as it stands: on a whole screen, in plain lines, and summed up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean

from rich.cells import set_cell_size
from rich.text import Text

from glasschat.engine.training.reports import Baseline, Checkup, Showcase, TokenOdds, Update
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import bar, sparkline
from glasschat.tui.drawing.graphs import column_chart, round_up
from glasschat.tui.drawing.layout import shortened, side_by_side, spread, wrapped
from glasschat.tui.drawing.loss_chart import HELD_OUT_MARK, TRAINING_MARK, Point, loss_chart
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import meter, one_line, percent, quoted_token, token_label

MOST_POINTS = 2000  # of the training curve, so that a long run is as quick to draw
LEFT_SHARE = 0.56
MOST_LOWER_ROWS = 18
GUTTER = 3
TOKEN_WIDTH = 12
PROMPT_CHARACTERS = 200
PLAIN_TOKENS = 6


@dataclass
class RunView:
    """All that is shown of a run."""

    title: str
    steps: int
    showcase: Showcase
    baseline: Baseline
    history: list[Checkup]
    latest: Update | None = None
    step: int = field(init=False)
    losses: list[Point] = field(init=False)

    def __post_init__(self) -> None:
        # Of an earlier part of the run, only the mean from checkup to checkup is known.
        self.losses = []
        self.step = 0
        for checkup in self.history:
            self.losses.append(((self.step + 1 + checkup.step) / 2, checkup.training_loss))
            self.step = checkup.step

    def add(self, update: Update) -> None:
        self.latest = update
        self.step = update.step
        self.losses.append((update.step, update.loss))
        if update.checkup:
            self.history.append(update.checkup)
        if len(self.losses) > MOST_POINTS:
            self.losses = _thinned(self.losses)

    def continuation(self, moment: Baseline | Checkup) -> str:
        """What the model wrote. A new model's sample has the prompt before it."""
        return moment.sample.removeprefix(self.showcase.prompt if self.showcase.in_sample else "")

    @property
    def held_out(self) -> list[Point]:
        points = [(0, self.baseline.held_out_loss)]
        points += [(checkup.step, checkup.held_out_loss) for checkup in self.history]
        return [(step, loss) for step, loss in points if loss is not None]


def _thinned(points: Sequence[Point]) -> list[Point]:
    """As one point for each of so many equal stretches of steps."""
    stretch = 2 * points[-1][0] / MOST_POINTS
    groups = (list(group) for _, group in groupby(points, lambda point: point[0] // stretch))
    return [(group[-1][0], fmean(loss for _, loss in group)) for group in groups]


def screen_lines(view: RunView, status: str, canvas: Canvas) -> list[Text]:
    """Four panels under a heading, which fill the canvas."""
    progress = f"{meter(view.step / view.steps, 12)} step {view.step:,} of {view.steps:,}"
    title = Text.assemble((one_line(view.title), canvas.palette.heading))
    heading = [spread(title, Text(progress), canvas.width), canvas.muted(status)]
    rows = canvas.height - len(heading) - 1
    lower = min(rows // 2, MOST_LOWER_ROWS)
    left = canvas.sized(width=int(canvas.width * LEFT_SHARE))
    right = canvas.sized(width=canvas.width - left.width - GUTTER)
    top = side_by_side(
        _losses(view, left.sized(height=rows - lower)),
        _gradients(view, right.sized(height=rows - lower)),
        left.width,
    )
    bottom = side_by_side(
        _odds(view, left.sized(height=lower)), _sample(view, right.sized(height=lower)), left.width
    )
    return [*heading, *top, Text(), *bottom]


def _losses(view: RunView, canvas: Canvas) -> list[Text]:
    palette = canvas.palette
    legend = Text.assemble(("Loss  ", BOLD), (TRAINING_MARK, palette.accent), " training")
    if view.latest:
        legend.append(f" {view.latest.loss:.2f}")
    if held_out := view.held_out:
        legend.append(f"  {HELD_OUT_MARK}", palette.negative)
        legend.append(f" held-out {held_out[-1][1]:.2f}")
    # The axis grows with the run, so that the curves fill it from early on.
    last_step = max(view.step, min(view.steps, int(round_up(max(view.step, 10)))))
    return [legend, *loss_chart(view.losses, held_out, last_step, canvas.without([legend]))]


def _gradients(view: RunView, canvas: Canvas) -> list[Text]:
    title = canvas.titled("Gradient", "its size by layer")
    if view.latest is None:
        return [title]
    norms = view.latest.gradient_norms
    top = round_up(max(norms)) or 1
    labels = {0.0: "0", 1.0: f"{top:g}" if 0.01 <= top < 10_000 else f"{top:.0e}"}
    shares = [norm / top for norm in norms]
    return [title, *column_chart(shares, labels, "layer", canvas.without([title]))]


def _odds(view: RunView, canvas: Canvas) -> list[Text]:
    palette = canvas.palette
    kind = "held-out" if view.showcase.held_out else "training"
    now = view.latest.odds if view.latest else view.baseline.odds
    rows = list(zip(view.baseline.odds, now, strict=True))[: max(1, canvas.height - 2)]
    guesses = canvas.width >= 60
    cells = max(8, canvas.width - TOKEN_WIDTH - 16 - (TOKEN_WIDTH + 1 if guesses else 0))
    scale = "0%" + "100%".rjust(cells)
    header = f"{'':{TOKEN_WIDTH}}{'start':>6}{'now':>7} {scale}{' favourite' if guesses else ''}"
    lines = [canvas.titled("Odds", f"of each next token, in {kind} text"), canvas.muted(header)]
    for before, after in rows:
        line = Text.assemble(
            _token_cell(after.piece),
            (f"{percent(before.probability):>6}", palette.muted),
            f"{percent(after.probability):>7} ",
            ("│", palette.muted),
            (bar(after.probability, cells), palette.accent),
            ("│", palette.muted),
        )
        if guesses:
            line.append(f" {_token_cell(after.favourite)}", palette.muted)
        lines.append(line)
    return lines


def _token_cell(piece: bytes) -> str:
    return set_cell_size(shortened(token_label(piece), TOKEN_WIDTH), TOKEN_WIDTH)


def _prompt(showcase: Showcase) -> str:
    """Its end, which is what a sample goes on from."""
    cut = "…" if len(showcase.prompt) > PROMPT_CHARACTERS else ""
    return cut + one_line(showcase.prompt[-PROMPT_CHARACTERS:])


def _sample(view: RunView, canvas: Canvas) -> list[Text]:
    step = view.history[-1].step if view.history else 0
    sample = view.continuation(view.history[-1] if view.history else view.baseline)
    prompt = wrapped(_prompt(view.showcase), canvas.width, canvas.palette.muted)
    lines = [canvas.titled("Sample", f"at step {step:,}"), *prompt[-max(1, canvas.height // 3) :]]
    return [*lines, *wrapped(one_line(sample), canvas.width)][: canvas.height]


def checkup_text(view: RunView) -> str:
    """The newest checkup, for a pipe."""
    assert view.latest
    checkup = view.history[-1]
    first = f"step {checkup.step:>5}  training loss {checkup.training_loss:.3f}"
    if losses := [loss for _, loss in view.held_out]:
        curve = sparkline([loss / (max(losses) or 1) for loss in losses], 24)
        first += f"  held-out {losses[-1]:.3f}  {curve}"
    norms = view.latest.gradient_norms
    columns = sparkline([norm / (max(norms) or 1) for norm in norms], len(norms))
    lines = [
        first,
        one_line(checkup.sample),
        f"gradient by layer {columns} up to {max(norms):.3g}",
        f"odds {_odds_in_line(view.latest.odds)}",
    ]
    return "\n    ".join(lines) + "\n"


def _odds_in_line(odds: Sequence[TokenOdds]) -> str:
    shown = odds[:PLAIN_TOKENS]
    return "  ".join(f"{quoted_token(each.piece)} {percent(each.probability)}" for each in shown)


def summary_lines(view: RunView, canvas: Canvas) -> list[Text]:
    """The curves, and one text before and after."""
    last = view.history[-1]
    lines = [Text()]
    if len(view.losses) > 1:
        chart = canvas.sized(width=min(canvas.width, 72), height=13)
        lines += [*_losses(view, chart), Text()]
    if last.held_out_loss is None:
        lines.append(canvas.titled("Before and after,", "on text that was trained on"))
    else:
        change = f"loss {view.baseline.held_out_loss:.3f} → {last.held_out_loss:.3f}"
        lines.append(canvas.titled("Before and after,", f"on held-out text: {change}"))
    texts = {
        "prompt": _prompt(view.showcase),
        "data": one_line(view.showcase.expected),
        "before": one_line(view.continuation(view.baseline)),
        "after": one_line(view.continuation(last)),
    }
    for label, text in texts.items():
        rows = wrapped(text, canvas.width - 6 - GUTTER)
        lines += side_by_side([canvas.muted(label)], rows, 6)
    return lines
