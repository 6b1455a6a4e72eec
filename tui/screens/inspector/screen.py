"""The inspector: several views of one token."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.geometry import Size

from glasschat.engine.steps import Step, Token
from glasschat.tui.drawing.text import token_label
from glasschat.tui.drawing.walk_text import STOPS
from glasschat.tui.screens.dialogs import Ask, Choose, Page
from glasschat.tui.screens.inspector.header import header_lines
from glasschat.tui.screens.inspector.state import InspectorState, cycled, parse_layer_and_head
from glasschat.tui.screens.inspector.views import (
    ATTEND,
    EXPERTS,
    MATRIX,
    VIEW_KEYS,
    VIEWS,
    WALK,
    WORDS,
    CachedEngine,
    View,
    views_of,
)
from glasschat.tui.screens.inspector.widgets import FigureView, Selected, ShadedText
from glasschat.tui.session.engine import EngineConnection
from glasschat.weights.common.errors import GlasschatError

VIEW_ACTIONS = {action for view in VIEWS for action in view.actions}
TOUR_HINT = "Press space for the next stop."
TOUR_END = (
    "That was one token. Press 2 to see where it attends, 5 to watch the answer form, 8 to "
    "explore words, or esc to chat."
)
MOST_LISTED = 2000
AROUND_FIGURE = Size(3, 6)  # padding and scrollbar; heading, header and footer


class InspectorScreen(Page[None]):
    """Each key or click replaces `state` at once. Only the figure is fetched in the background."""

    DEFAULT_CSS = """
    InspectorScreen #header { min-height: 4; max-height: 4; overflow-y: hidden; }
    InspectorScreen #body { height: 1fr; }
    InspectorScreen ShadedText { display: none; max-width: 88; }
    InspectorScreen .with-text ShadedText { display: block; }
    InspectorScreen .with-text #figure { padding-left: 1; border-left: solid $panel; }
    InspectorScreen.-narrow .with-text { layout: vertical; }
    InspectorScreen.-narrow .with-text #figure { padding-left: 0; border-left: none; }
    """

    # None has priority, which would let it overtake the keys typed before it.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("shift+tab", "next_view(-1)", show=False),
        *(Binding(key, f"view({n})", show=False) for n, key in enumerate(VIEW_KEYS)),
        Binding("space", "stop(1)", "next stop"),
        Binding("backspace", "stop(-1)", "previous", key_display="⌫"),
        Binding("enter", "type_words", "type words", key_display="enter"),
        Binding("left", "move(-1)", "token", key_display="←→"),
        Binding("right", "move(1)", show=False),
        Binding("l", "layer(1)", "layer", key_display="l/L"),
        Binding("L", "layer(-1)", show=False),
        Binding("h", "head(1)", "head", key_display="h/H"),
        Binding("H", "head(-1)", show=False),
        Binding("g", "go_to", "go to"),
        Binding("f", "skip_first", "first token"),
        Binding("o", "switch_off(False)", "off", key_display="o/O"),
        Binding("O", "switch_off(True)", show=False),
        Binding("x", "hide", "hide"),
        Binding("c", "clear", "clear"),
        Binding("tab", "next_view(1)", "view", key_display="1-9"),
        Binding("up", "scroll_rows(-1)", show=False),
        Binding("down", "scroll_rows(1)", show=False),
        Binding("pageup", "scroll_rows(-12)", show=False),
        Binding("pagedown", "scroll_rows(12)", show=False),
    ]

    def __init__(
        self,
        connection: EngineConnection,
        tokens: Sequence[Token],
        position: int,
        steps: Mapping[int, Step],
        *,
        tour: bool = False,
    ) -> None:
        info = connection.ready()
        super().__init__(f"Inside {info.label}")
        assert info.spec is not None
        first_view = VIEWS.index(WALK if tour else ATTEND)
        self.state = InspectorState(info, info.spec, tokens, steps, position, first_view)
        self._views = views_of(info.spec)
        self._connection = connection
        self._engine = CachedEngine(connection)
        self._tour = tour
        self._shown_view: View | None = None
        self._fetched_for = Size()
        self._header = FigureView(id="header")
        self._text = ShadedText(tokens)
        self._figure = FigureView(id="figure")
        self._body = Horizontal(self._text, self._figure, id="body")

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
        if self.view in (MATRIX, EXPERTS) and event.size != self._fetched_for:
            self._show_state()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in VIEW_ACTIONS or action in self.view.actions

    def show_progress(self) -> None:
        self._header.redraw()

    def _change(self, **fields: Any) -> None:
        self.state = replace(self.state, **fields)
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
        self._header.show_figure(
            lambda canvas: header_lines(self.state, self._connection.progress, canvas)
        )
        self._fetched_for = self.app.size
        self.attempt(self._fetch_figure)
        if self._tour and self.view is WALK:
            self.say(TOUR_END if self.state.stop == len(STOPS) - 1 else TOUR_HINT)

    def _clear_figure(self) -> None:
        if self._figure.is_attached:
            self._figure.clear()
            self._text.clear(self.state.position)

    async def _fetch_figure(self) -> None:
        state = self.state
        try:
            figure = await self.view.fetch(state, self._engine, self._fetched_for - AROUND_FIGURE)
        except GlasschatError:
            self._clear_figure()  # or the last numbers would stand under the new header
            raise
        if not self._figure.is_attached:
            return
        self._figure.show_figure(figure.draw)
        if figure.token_styles:
            self._text.shade(figure.token_styles, state.position)
        else:
            self._text.clear(state.position)

    def on_selected(self, event: Selected) -> None:
        self._change(**event.fields)

    def action_view(self, number: int) -> None:
        if number < len(self._views):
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

    def action_stop(self, offset: int) -> None:
        self._change(stop=max(0, min(len(STOPS) - 1, self.state.stop + offset)))

    def action_layer(self, offset: int) -> None:
        count = len(self.state.spec.layers)
        with_mean = self.view is not WALK
        number = self.state.layer if with_mean else self.state.walked_layer
        self._change(layer=cycled(number, offset, count, with_mean=with_mean))

    def action_head(self, offset: int) -> None:
        count = max(1, self.state.spec.heads)
        self._change(head=cycled(self.state.head, offset, count, with_mean=self.view is not WALK))

    def action_go_to(self) -> None:
        spec = self.state.spec

        def go_to(answer: str | None) -> None:
            if answer is None:
                return
            if place := parse_layer_and_head(answer, spec):
                layer, head = place
                self._change(layer=layer, head=head)
            else:
                self.say(
                    f"Layers run from 0 to {len(spec.layers) - 1}, and heads from 0 to "
                    f"{spec.heads - 1}.",
                    error=True,
                )

        question = Ask("Go to a layer and head", placeholder="such as 4 2, or only a layer")
        self.app.push_screen(question, go_to)

    def action_skip_first(self) -> None:
        if self.view is MATRIX:
            self._change(rescale_matrix=not self.state.rescale_matrix)
        else:
            self._change(skip_first=not self.state.skip_first)

    def action_switch_off(self, whole_layer: bool) -> None:
        state = self.state
        if state.layer is None:
            self.say("Choose a layer with l, and a head with h, first.")
        elif whole_layer or state.head is None or state.layer not in state.spec.attention_layers:
            self._change(layers_off=state.layers_off ^ {state.layer})
        else:
            self._change(heads_off=state.heads_off ^ {(state.layer, state.head)})

    def action_hide(self) -> None:
        state = self.state
        earlier = range(state.position - 1, -1, -1)[:MOST_LISTED]
        if not earlier:
            self.say("No token comes before this one. Move to a later one first.")
            return

        def row(position: int) -> str:
            mark = "hidden " if position in state.hidden else ""
            return f"{position:>5} {mark}{token_label(state.tokens[position].piece)}"

        def hide(choice: int | None) -> None:
            if choice is not None:
                self._change(hidden=self.state.hidden ^ {earlier[choice]})

        self.app.push_screen(Choose("Hide, or show again", [row(n) for n in earlier]), hide)

    def action_clear(self) -> None:
        if self.view is WORDS:
            self._change(words="")
        else:
            self._change(heads_off=frozenset(), layers_off=frozenset(), hidden=frozenset())

    def action_type_words(self) -> None:
        def look_up(answer: str | None) -> None:
            if answer is not None:
                self._change(words=answer)

        self.app.push_screen(Ask("Words", self.state.words, "king - man + woman"), look_up)
