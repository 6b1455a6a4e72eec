"""The inspector: several views of one token."""

from contextlib import aclosing
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.geometry import Size

from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.walk.stops import STOPS
from glasschat.tui.screens.inspector.fetching import CachedEngine, Figure
from glasschat.tui.screens.inspector.header import header_lines
from glasschat.tui.screens.inspector.questions import Questions
from glasschat.tui.screens.inspector.shaded_text import ShadedText
from glasschat.tui.screens.inspector.state import InspectorState, cycled
from glasschat.tui.screens.inspector.views import (
    ATTEND,
    CROSS,
    EXPERTS,
    LENS,
    MATRIX,
    VIEWS,
    WALK,
    WHAT_IF,
    WORDS,
    Travels,
    View,
    views_of,
)
from glasschat.tui.screens.page import Page
from glasschat.tui.screens.picture import export_picture
from glasschat.tui.session.engine import EngineConnection
from glasschat.tui.session.inspection import Passage
from glasschat.tui.widgets.figure import FigureView, Selected
from glasschat.weights.common.errors import GlasschatError

VIEW_ACTIONS = {action for view in (*VIEWS, CROSS) for action in view.actions}
LAST_STOP = len(STOPS) - 1
TOUR_HINTS = {
    0: "Press space for the next stop.",
    LAST_STOP: "The end. Press 2 to see attention, 5 to watch the answer form, or esc to chat.",
}
AROUND_FIGURE = Size(3, 6)  # padding and scrollbar; heading, header and footer


class InspectorScreen(Page[tuple[str, ...]]):
    """Each key or click replaces `state` at once. Only the figure is fetched in the background.

    It may close with parts that the chat is to go on without.
    """

    DEFAULT_CSS = """
    InspectorScreen #header { min-height: 3; max-height: 3; overflow-y: hidden; }
    InspectorScreen #figures { height: 1fr; }
    InspectorScreen.-roomy #figures { padding-top: 1; }
    InspectorScreen ShadedText { display: none; max-width: 88; }
    InspectorScreen .with-text ShadedText { display: block; }
    InspectorScreen .with-text #figure { padding-left: 1; border-left: solid $panel; }
    InspectorScreen.-narrow .with-text { layout: vertical; }
    InspectorScreen.-narrow .with-text #figure { padding-left: 0; border-left: none; }
    """

    # None has priority, which would let it overtake the keys typed before it.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("shift+tab", "next_view(-1)", show=False),
        *(Binding(view.key, f"view({view.key!r})", show=False) for view in VIEWS),
        Binding("space", "stop(1)", "next stop"),
        Binding("backspace", "stop(-1)", "previous", key_display="⌫"),
        Binding("left", "cursor(0, -1)", "cell", key_display="←↑↓→"),
        Binding("right", "cursor(0, 1)", show=False),
        Binding("up", "cursor(-1, 0)", show=False),
        Binding("down", "cursor(1, 0)", show=False),
        Binding("left", "arrow(-1)", "token", key_display="←→"),
        Binding("right", "arrow(1)", show=False),
        Binding("m", "method", "method"),
        Binding("m", "lens_map", "map"),
        Binding("space", "pause", "pause"),
        Binding("enter", "type_words", "type words", key_display="enter"),
        Binding("enter", "link", "link to", key_display="enter"),
        Binding("enter", "other", "compare with", key_display="enter"),
        Binding("t", "choose_token('target')", "target"),
        Binding("a", "choose_token('against')", "against"),
        Binding("n", "span", "span"),
        Binding("l", "layer(1)", "layer", key_display="l/L"),
        Binding("L", "layer(-1)", show=False),
        Binding("h", "head(1)", "head", key_display="h/H"),
        Binding("H", "head(-1)", show=False),
        Binding("f", "skip_first", "first token"),
        Binding("f", "skip_markers", "scale"),
        Binding("o", "switch_off(False)", "off", key_display="o/O"),
        Binding("O", "switch_off(True)", show=False),
        Binding("x", "hide", "hide"),
        Binding("enter", "keep", "keep", key_display="enter"),
        Binding("comma", "move_on_map(-1)", "token", key_display=",."),
        Binding("comma", "move(-1)", show=False),
        Binding("full_stop", "move(1)", show=False),
        Binding("c", "clear", "clear"),
        Binding("g", "go_to", "go to"),
        Binding("e", "export", "export"),
        Binding("tab", "next_view(1)", "view"),
        Binding("up", "scroll_rows(-1)", show=False),
        Binding("down", "scroll_rows(1)", show=False),
        Binding("pageup", "scroll_rows(-12)", show=False),
        Binding("pagedown", "scroll_rows(12)", show=False),
    ]

    def __init__(
        self, connection: EngineConnection, passage: Passage, *, tour: bool = False
    ) -> None:
        info = connection.ready()
        super().__init__(f"Inside {info.label}")
        assert info.spec is not None
        tokens, position, steps, against = passage
        self._views = views_of(info.spec)
        view = self._views.index(WALK) if tour else 0
        self.state = InspectorState(info, info.spec, tokens, steps, position, view, against=against)
        self._connection = connection
        self._engine = CachedEngine(connection)
        self._tour = tour
        self._shown_view: View | None = None
        self._shown: tuple[InspectorState, Figure] | None = None
        self._fetched_for = Size()
        self._header = FigureView(id="header")
        self._text = ShadedText(tokens)
        self._figure = FigureView(id="figure")
        self._body = Horizontal(self._text, self._figure, id="figures")

    @property
    def view(self) -> View:
        return self._views[self.state.view]

    def content(self) -> ComposeResult:
        self.heading.styles.margin = 0
        yield self._header
        yield self._body

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self._show_state())
        self._show_state()

    def on_resize(self, event: events.Resize) -> None:
        # These alone need other numbers for another size.
        if self.view in (MATRIX, LENS, EXPERTS) and event.size != self._fetched_for:
            self._show_state()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """On a map, the arrows move its cursor. Elsewhere they move to another token."""
        if action == "cursor":
            return self._travels is not None
        if action in ("arrow", "move_on_map"):
            return "move" in self.view.actions and (self._travels is None) == (action == "arrow")
        return action not in VIEW_ACTIONS or action in self.view.actions

    @property
    def _travels(self) -> Travels:
        return self.view.travels(self.state, self.app.size - AROUND_FIGURE)

    @property
    def _questions(self) -> Questions:
        return Questions(self.app, self.state, self._change, lambda why: self.say(why, error=True))

    def show_progress(self) -> None:
        self._header.redraw()

    def _header_lines(self, canvas: Canvas) -> list[Text]:
        is_told = self._shown is not None and self._shown[1].tells_progress
        return header_lines(self.state, None if is_told else self._connection.progress, canvas)

    def _change(self, **fields: Any) -> None:
        self.state = self.state.changed(fields)
        self._show_state()

    def _show_state(self) -> None:
        if not self._figure.is_attached:  # not yet composed, or already closed
            return
        if self.view is not self._shown_view:
            self._shown_view = self.view
            self._body.set_class(self.view is ATTEND, "with-text")
            self._clear_figure()
            self._figure.scroll_home(animate=False)
        self.refresh_bindings()
        self._header.show_figure(self._header_lines)
        self._fetched_for = self.app.size
        self.attempt(self._fetch_figure)
        if self._tour and self.view is WALK and self.state.stop in TOUR_HINTS:
            self.say(TOUR_HINTS[self.state.stop])

    def _clear_figure(self) -> None:
        self._shown = None
        if self._figure.is_attached:
            self._figure.clear()
            self._text.clear(self.state.position)

    async def _fetch_figure(self) -> None:
        state = self.state
        try:
            figure = await self.view.fetch(state, self._engine, self._fetched_for - AROUND_FIGURE)
            self._show_figure(state, figure)
            if figure.later:
                async with aclosing(figure.later()) as figures:
                    async for later in figures:
                        self._show_figure(state, later)
        except GlasschatError:
            self._clear_figure()  # or the last numbers would stand under the new header
            raise

    def _show_figure(self, state: InspectorState, figure: Figure) -> None:
        if not self._figure.is_attached:
            return
        self._shown = state, figure
        self._figure.show_figure(figure.draw)
        if figure.token_styles:
            self._text.shade(figure.token_styles, state.position)
        else:
            self._text.clear(state.position)

    def on_selected(self, event: Selected) -> None:
        self._change(**event.fields)

    def action_view(self, key: str) -> None:
        for number, view in enumerate(self._views):
            if view.key == key:
                self._change(view=number)

    def action_next_view(self, offset: int) -> None:
        self._change(view=(self.state.view + offset) % len(self._views))

    def action_scroll_rows(self, rows: int) -> None:
        scrolled = self._text if self.view is ATTEND else self._figure
        if scrolled.is_attached:
            scrolled.scroll_relative(y=rows, animate=False, immediate=True)

    def action_move(self, offset: int) -> None:
        last = len(self.state.tokens) - 1
        self._change(position=max(0, min(last, self.state.position + offset)))

    action_arrow = action_move_on_map = action_move

    def action_cursor(self, down: int, across: int) -> None:
        travels = zip(self._travels or (), (down, across), strict=False)
        self._change(**{way.field: way.moved(self.state, offset) for way, offset in travels})

    def action_stop(self, offset: int) -> None:
        self._change(stop=max(0, min(LAST_STOP, self.state.stop + offset)))

    def action_layer(self, offset: int) -> None:
        view = self.view
        count = view.layer_count(self.state.spec)
        self._change(layer=cycled(view.layer(self.state), offset, count, with_mean=view.shows_mean))

    def action_head(self, offset: int) -> None:
        count = max(1, self.state.spec.heads)
        self._change(head=cycled(self.state.head, offset, count, with_mean=self.view.shows_mean))

    def action_go_to(self) -> None:
        self._questions.head(self.view.layer_count(self.state.spec))

    def action_skip_first(self) -> None:
        if self.view is MATRIX:
            self._change(rescale_matrix=not self.state.rescale_matrix)
        else:
            self._change(skip_first=not self.state.skip_first)

    action_skip_markers = action_skip_first

    def action_switch_off(self, whole_layer: bool) -> None:
        state = self.state
        if state.layer is None:
            self.say("Choose a layer with l, and a head with h, first.")
        elif whole_layer or state.head is None or state.layer not in state.spec.attention_layers:
            self._change(layers_off=state.layers_off ^ {state.layer})
        else:
            self._change(heads_off=state.heads_off ^ {(state.layer, state.head)})

    def action_hide(self) -> None:
        self._questions.hidden_token()

    def action_keep(self) -> None:
        if parts := self.state.parts_off:
            self.finish(tuple(map(str, parts)))
        else:
            self.say("Switch a head or a layer off first, with o or O.")

    def action_clear(self) -> None:
        if self.view is WORDS:
            self._change(words="")
        elif self.view is WHAT_IF:
            self._change(heads_off=frozenset(), layers_off=frozenset(), hidden=frozenset())
        else:
            self._change(target=None, against=None)

    def action_type_words(self) -> None:
        self._questions.words()

    def action_choose_token(self, field: str) -> None:
        self._questions.token(field, self._connection)

    def action_link(self) -> None:
        self._questions.linked_token()

    def action_lens_map(self) -> None:
        self._change(lens_map=not self.state.lens_map)

    def action_method(self) -> None:
        self._questions.method()

    def action_span(self) -> None:
        self._questions.span()

    def action_pause(self) -> None:
        self._change(paused=not self.state.paused)

    def action_other(self) -> None:
        self._questions.other_model(has_adapter=bool(self._connection.options.adapter))

    def action_export(self) -> None:
        if (shown := self._shown) is None:
            self.say("There is nothing to save yet.")
            return
        state, figure = shown

        def draw(canvas: Canvas) -> list[Text]:
            subject = [header_lines(state, None, canvas)[-1], Text()]
            return [*subject, *(figure.picture or figure.draw)(canvas.without(subject))]

        name = self.view.name
        export_picture(self, draw, f"{name} · {state.info.label}", name.lower().replace(" ", "-"))
