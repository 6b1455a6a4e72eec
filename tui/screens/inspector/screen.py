"""The inspector: nine views of one token."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from glasschat.engine.steps import Step, Token
from glasschat.tui.drawing.charts import spread
from glasschat.tui.drawing.palette import BOLD, CURSOR, Palette
from glasschat.tui.drawing.text import progress_label, token_label
from glasschat.tui.drawing.tokens import flowing_label
from glasschat.tui.drawing.walk import STOPS
from glasschat.tui.screens.dialogs import Ask, Choose, Page
from glasschat.tui.screens.inspector.state import Focus
from glasschat.tui.screens.inspector.views import VIEWS, Room
from glasschat.tui.session.link import Link
from glasschat.tui.widgets.lines import Drawing, Pointed, TokenText
from glasschat.weights.common.errors import UsageError

OWN_KEYS = {key for view in VIEWS for key in view.keys}
TOUR_END = (
    "That was one token. Press 2 to see where it attends, 5 to watch the answer form, 8 to "
    "explore words, or esc to chat."
)
MOST_LISTED = 2000


class InspectorScreen(Page[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "stop(1)", "next stop"),
        Binding("backspace", "stop(-1)", "last stop", key_display="⌫"),
        Binding("enter", "ask", "type words"),
        Binding("left", "move(-1)", "token", key_display="←→"),
        Binding("right", "move(1)", show=False),
        Binding("l", "layer(1)", "layer", key_display="l/L"),
        Binding("L", "layer(-1)", show=False),
        Binding("h", "head(1)", "head", key_display="h/H"),
        Binding("H", "head(-1)", show=False),
        Binding("g", "choose", "go to"),
        Binding("f", "first", "first token"),
        Binding("o", "switch(False)", "off"),
        Binding("O", "switch(True)", show=False),
        Binding("x", "hide", "hide"),
        Binding("c", "clear", show=False),
        Binding("tab", "next_view(1)", "view", priority=True, key_display="1-9"),
        Binding("shift+tab", "next_view(-1)", show=False, priority=True),
        *(Binding(str(n + 1), f"view({n})", show=False) for n in range(len(VIEWS))),
        *(
            Binding(key, f"scroll({rows})", show=False)
            for key, rows in (("up", -1), ("down", 1), ("pageup", -12), ("pagedown", 12))
        ),
    ]

    def __init__(
        self,
        link: Link,
        tokens: Sequence[Token],
        position: int,
        steps: Mapping[int, Step],
        *,
        tour: bool = False,
    ) -> None:
        info = link.ready()
        super().__init__(f"Inside {info.label}")
        assert info.spec is not None
        self.looking = Focus(link, info, info.spec, tokens, steps, position)
        self.view, self._tour = 0 if tour else 1, tour
        self._bar = Drawing(self._bar_lines, id="tabs")
        self._text, self._picture = TokenText(), Drawing()

    def content(self) -> ComposeResult:
        self.heading.styles.margin = 0
        yield self._bar
        yield Horizontal(self._text, self._picture)

    def on_mount(self) -> None:
        self._text.set_labels([flowing_label(token.piece) for token in self.looking.tokens])
        self.call_after_refresh(self.action_view, self.view)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in OWN_KEYS or action in VIEWS[self.view].keys

    def _tab_labels(self) -> list[str]:
        return [f"{n + 1} {view.name}" for n, view in enumerate(VIEWS)]

    def _bar_lines(self, width: int, palette: Palette) -> list[Text]:
        focus, keys = self.looking, VIEWS[self.view].keys
        styles = [
            palette.heading + Style(underline=True) if n == self.view else palette.muted
            for n in range(len(VIEWS))
        ]
        tabs = Text(" ").join(
            Text.assemble(tab) for tab in zip(self._tab_labels(), styles, strict=True)
        )
        subject = Text()
        if "move" in keys:
            subject = Text.assemble(
                (f"position {focus.position:,} ", palette.muted),
                (token_label(focus.tokens[focus.position].piece), BOLD),
            )
            if following := focus.next_token:
                subject.append(" followed by ", palette.muted)
                subject.append(token_label(following.piece), BOLD)
        where = ""
        if "layer" in keys:
            unset = "0" if "stop" in keys else "all"
            where = (
                f"layer {unset if focus.layer is None else focus.layer} · head "
                f"{unset if focus.head is None else focus.head}"
            )
        if focus.link.progress:
            where = progress_label(focus.link.progress)
        return [tabs, spread(subject, Text.assemble((where, palette.accent)), width)]

    def show_progress(self) -> None:
        self._bar.redraw()

    def _update(self, **changes: Any) -> None:
        vars(self.looking).update(changes)
        self._bar.redraw()

        async def fetch() -> None:
            if not self._bar.is_attached:  # the page closed before this began
                return
            focus, size = self.looking, self._bar.parent.size  # type: ignore[union-attr]
            picture = await VIEWS[self.view].make(
                focus, Room(size.width - 1, size.height - 4, self.palette)
            )
            self._picture.show(picture.draw)
            if (shading := picture.shading) is not None:
                here, later = len(shading) - 1, self.palette.muted
                self._text.show(
                    lambda n: CURSOR if n == here else shading[n] if n < here else later, here
                )
            if self._tour and self.view == 0:
                self.say(
                    TOUR_END if focus.stop == len(STOPS) - 1 else "Press space for the next stop."
                )

        self.attempt(fetch)

    def action_view(self, number: int) -> None:
        self.view, shaded = number, VIEWS[number].name == "Attend"
        self._text.display = shaded
        self._picture.set_class(shaded, "side")
        self._picture.show(lambda *_: ())
        self._picture.scroll_home(animate=False)
        self.refresh_bindings()
        self._update()

    def action_next_view(self, offset: int) -> None:
        self.action_view((self.view + offset) % len(VIEWS))

    def action_scroll(self, rows: int) -> None:
        (self._text if self._text.display else self._picture).scroll_relative(y=rows, animate=False)

    def action_move(self, offset: int) -> None:
        self._update(
            position=max(0, min(len(self.looking.tokens) - 1, self.looking.position + offset))
        )

    def _cycled(self, number: int | None, offset: int, count: int) -> int | None:
        if "stop" in VIEWS[self.view].keys:  # a walk goes through one head, never the mean
            return ((number or 0) + offset) % count
        options = [None, *range(count)]
        return options[(options.index(number) + offset) % len(options)]

    def action_layer(self, offset: int) -> None:
        self._update(layer=self._cycled(self.looking.layer, offset, len(self.looking.spec.layers)))

    def action_head(self, offset: int) -> None:
        self._update(head=self._cycled(self.looking.head, offset, self.looking.spec.heads))

    def action_choose(self) -> None:
        async def choose() -> None:
            layers, heads = len(self.looking.spec.layers), self.looking.spec.heads
            if answer := await self.app.push_screen_wait(
                Ask("Go to a layer and head", placeholder="such as 4 2, or only a layer")
            ):
                layer, head, *_ = [
                    *(
                        int(p) if p.isdecimal() else -1
                        for p in answer[:40].replace(",", " ").split()
                    ),
                    None,
                    None,
                ]
                if layer not in range(layers) or head not in (None, *range(heads)):
                    raise UsageError(
                        f"Layers run from 0 to {layers - 1}, and heads from 0 to {heads - 1}."
                    )
                self._update(layer=layer, head=head)

        self.attempt(choose, "dialog")

    def action_first(self) -> None:
        if VIEWS[self.view].name == "Matrix":
            self._update(rescale_matrix=not self.looking.rescale_matrix)
        else:
            self._update(skip_first=not self.looking.skip_first)

    def action_stop(self, offset: int) -> None:
        self._update(stop=max(0, min(len(STOPS) - 1, self.looking.stop + offset)))

    def action_switch(self, whole_layer: bool) -> None:
        focus = self.looking
        if focus.layer is None:
            self.say("Choose a layer with l, and a head with h, first.")
        elif whole_layer or focus.head is None:
            self._update(layers_off=focus.layers_off ^ {focus.layer})
        else:
            self._update(heads_off=focus.heads_off ^ {(focus.layer, focus.head)})

    def action_hide(self) -> None:
        focus = self.looking
        earlier = range(focus.position - 1, -1, -1)[:MOST_LISTED]

        def hide(number: int | None) -> None:
            if number is not None:
                self._update(hidden=focus.hidden ^ {earlier[number]})

        rows = [
            f"{n:>5} {'hidden ' * (n in focus.hidden)}{token_label(focus.tokens[n].piece)}"
            for n in earlier
        ]
        self.app.push_screen(Choose("Hide, or show again", rows), hide)

    def action_clear(self) -> None:
        self._update(heads_off=set(), layers_off=set(), hidden=set())

    def action_ask(self) -> None:
        self.app.push_screen(
            Ask("Words", self.looking.words, "king - man + woman"),
            lambda answer: self._update(words=answer or ""),
        )

    def on_pointed(self, event: Pointed) -> None:
        focus = self.looking
        if event.widget is self._bar and event.row == 0:
            owners = [n for n, label in enumerate(self._tab_labels()) for _ in f"{label} "]
            self.action_view(owners[min(event.column, len(owners) - 1)])
        elif event.widget is self._text:
            if (token := self._text.flow.token_at(event.column, event.row)) is not None:
                self._update(position=token)
        elif VIEWS[self.view].name == "Heads" and event.row < len(self._picture.lines):
            layer, head = self._picture.lines[event.row].plain[:5].strip(), (event.column - 5) // 3
            if (
                layer.isdecimal()
                and head in range(focus.spec.heads)
                and int(layer) < len(focus.spec.layers)
            ):
                self._update(layer=int(layer), head=head)
