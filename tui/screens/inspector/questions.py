"""What the inspector asks for. Each answer becomes a change to its state."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from textual.app import App

from glasschat.engine.inspection.maps import MOST_SWEPT, Method, Over
from glasschat.engine.parts import parse_layer_and_head
from glasschat.engine.service.requests import Rewording, SearchTargets
from glasschat.engine.steps import piece_text
from glasschat.tui.screens.dialogs import Ask, Choose
from glasschat.tui.screens.inspector.state import InspectorState
from glasschat.tui.screens.page import Page
from glasschat.tui.screens.vocabulary import VocabularyScreen
from glasschat.tui.session.engine import EngineConnection
from glasschat.tui.text import one_line, token_label
from glasschat.weights.common.errors import UsageError

MOST_LISTED = 2000
LONGEST_EDITABLE = 300  # characters
SWEEPS: dict[str, tuple[Method, Over]] = {
    "Zero each head": ("zero", "heads"),
    "Zero each attention and feed-forward block": ("zero", "blocks"),
    "Zero the stream, at each layer and position": ("zero", "residual"),
    "Set each head to its mean": ("mean", "heads"),
    "Set each block to its mean": ("mean", "blocks"),
    "Set the stream to its mean, at each layer and position": ("mean", "residual"),
    "Patch each head into another prompt…": ("patch", "heads"),
    "Patch each block into another prompt…": ("patch", "blocks"),
    "Patch the stream, at each layer and position…": ("patch", "residual"),
    "Hide each earlier token from attention": ("hide", "tokens"),
}


def rewording(labels: Sequence[str], first: int, typed: str) -> Rewording:
    """Tokens at either end that were left alone keep their ids. `labels` begin at `first`."""
    start = 0
    stop = len(labels)
    while start < stop and typed.startswith(labels[start]):
        typed = typed.removeprefix(labels[start])
        start += 1
    while start < stop and typed.endswith(labels[stop - 1]):
        typed = typed.removesuffix(labels[stop - 1])
        stop -= 1
    return Rewording(first + start, first + stop, typed.replace("↵", "\n"))


class Questions:
    def __init__(
        self,
        app: App[Any],
        state: InspectorState,
        change: Callable[..., None],
        refuse: Callable[[str], None],
    ) -> None:
        self._app = app
        self._state = state
        self._change = change
        self._refuse = refuse

    def _ask[T](self, page: Page[T], then: Callable[[T], object]) -> None:
        def answered(answer: T | None) -> None:
            try:
                if answer is not None:
                    then(answer)
            except UsageError as error:
                self._refuse(str(error))

        self._app.push_screen(page, answered)

    def head(self, layers: int) -> None:
        """An encoder may have another number of `layers` than its decoder."""
        spec = self._state.spec

        def go_to(answer: str) -> None:
            layer, head = parse_layer_and_head(answer)
            if layer >= layers or (head is not None and head >= spec.heads):
                raise UsageError(
                    f"Layers run from 0 to {layers - 1}, and heads from 0 to {spec.heads - 1}."
                )
            self._change(layer=layer, head=head)

        self._ask(Ask("Go to a layer and head", placeholder="such as 4.2, or only a layer"), go_to)

    def _earlier_token(self, question: str, then: Callable[[int], object]) -> None:
        state = self._state
        earlier = range(state.position - 1, -1, -1)[:MOST_LISTED]
        if not earlier:
            self._refuse("No token comes before this one. Move to a later one first.")
            return
        marks = dict.fromkeys(state.hidden, "hidden ")
        rows = [f"{n:>5} {marks.get(n, '')}{token_label(state.tokens[n].piece)}" for n in earlier]
        self._ask(Choose(question, rows), lambda choice: then(earlier[choice]))

    def hidden_token(self) -> None:
        hidden = self._state.hidden
        self._earlier_token("Hide, or show again", lambda n: self._change(hidden=hidden ^ {n}))

    def linked_token(self) -> None:
        self._earlier_token("Link this token to", lambda n: self._change(source=n))

    def words(self) -> None:
        question = Ask("Words", self._state.words, "king - man + woman")
        self._ask(question, lambda answer: self._change(words=answer))

    def token(self, field: str, engine: EngineConnection) -> None:
        heading = "Explain which token?" if field == "target" else "Set it against which token?"
        search = partial(SearchTargets, self._state.reading)
        page = VocabularyScreen(engine, search, heading, "Try a part of the word.", sampled=False)
        self._ask(page, lambda candidate: self._change(**{field: candidate.id}))

    def method(self) -> None:
        choices = list(SWEEPS.values())

        def choose(number: int) -> None:
            method, over = choices[number]
            begin = partial(self._change, method=method, over=over, paused=False)
            if method == "patch":
                self._other_prompt(lambda corrupt: begin(corrupt=corrupt))
            else:
                begin()

        current = choices.index((self._state.method, self._state.over))
        self._ask(Choose("Sweep", list(SWEEPS), current), choose)

    def _other_prompt(self, then: Callable[[Rewording], object]) -> None:
        state = self._state
        span = state.last_tokens(state.swept)
        labels = [one_line(piece_text(state.tokens[n].piece)) for n in span]
        while len(labels) > 1 and sum(map(len, labels)) > LONGEST_EDITABLE:
            del labels[0]
        first = span.stop - len(labels)
        shown = labels.copy()
        if (last := state.corrupt) and last.start >= first:
            shown[last.start - first : last.stop - first] = [one_line(last.text)]
        question = Ask(
            "Change a word, for the other prompt. Keep the number of tokens",
            "".join(shown),
            selected=False,
        )
        self._ask(question, lambda typed: then(rewording(labels, first, typed)))

    def span(self) -> None:
        def set_span(answer: str) -> None:
            count = answer.strip().replace(",", "")
            if not (count.isdecimal() and len(count) < 6 and 1 <= int(count) <= MOST_SWEPT):
                raise UsageError(f"Give a number of tokens from 1 to {MOST_SWEPT:,}.")
            self._change(swept=int(count))

        self._ask(Ask("Change how many of the last tokens?", str(self._state.swept)), set_span)

    def other_model(self, *, has_adapter: bool) -> None:
        info = self._state.info
        precisions = (name for name in ("exact", "q8", "q4") if name != info.precision)
        ready: dict[str, tuple[tuple[str, str], ...]] = {}
        if info.edits:
            ready["This model, without the edits"] = ()
        if has_adapter:
            ready["This model, without its adapter"] = (("adapter", ""),)
        ready |= {f"This model at {name}": (("precision", name),) for name in precisions}
        named = {"Another model…": "model", "Another adapter…": "adapter"}
        rows = [*ready, *named]

        def choose(number: int) -> None:
            if rows[number] in ready:
                self._change(other=ready[rows[number]])
                return
            kind = named[rows[number]]
            question = Ask(f"Which {kind}?", placeholder="A Hugging Face id, or a path")
            self._ask(question, lambda name: self._change(other=((kind, name.strip()),)))

        self._ask(Choose("Compare with", rows), choose)
