"""The frame that every screen over the main one is shown in."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.events import Resize
from textual.screen import ModalScreen
from textual.widgets import Static

from glasschat.tui.drawing.key_hints import KeyHint, short_key
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.text import one_line, safe
from glasschat.tui.themes import palette_of
from glasschat.tui.widgets.messages import Submit
from glasschat.tui.widgets.page_keys import PageKeys
from glasschat.weights.common.errors import GlasschatError

ROOMY = (120, 36)  # columns and rows from which a list is shown as a card
CRAMPED_ROWS = 14  # under which there are no borders or blank lines


def _heading(title: str, detail: str) -> Content:
    after = f" · {one_line(detail)}" if detail else ""
    return Content.assemble((one_line(title), "bold $primary"), after)


class Page[T](ModalScreen[T | None]):
    """A screen over the main one, with a heading, a line for failures, and its keys.

    The footer shows `HINTS`, which are for the keys of its widgets, and then its own bindings.
    """

    CSS_PATH = Path(__file__).with_name("pages.tcss")  # read when the first page opens
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "close", show=False)]
    HINTS: ClassVar[Sequence[KeyHint]] = ()
    ESCAPE_HINT: ClassVar[str] = "back"

    def __init__(self, heading: str, detail: str = "", *, small: bool = False) -> None:
        super().__init__(classes="page small" if small else "page")
        self.heading = Static(_heading(heading, detail), classes="heading")
        self._notice = Static(markup=False, classes="notice")

    @property
    def palette(self) -> Palette:
        return palette_of(self.app.current_theme)

    def content(self) -> ComposeResult:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        with Vertical(classes="frame"):
            yield self.heading
            with Vertical(classes="content"):
                yield from self.content()
                yield self._notice
            yield PageKeys(self._hints, self.ESCAPE_HINT)

    def _hints(self) -> list[KeyHint]:
        hints = list(self.HINTS)
        # Not `active_bindings`, in which a text field hides the keys that it passes on.
        for page in reversed(type(self).__mro__):
            bindings = vars(page).get("BINDINGS", ()) if issubclass(page, Page) else ()
            for binding in Binding.make_bindings(bindings):
                if binding.show and self.check_action(binding.action.partition("(")[0], ()):
                    shown = binding.key_display or short_key(binding.key)
                    hints.append(KeyHint(shown, binding.description, binding.key))
        return hints

    @on(Resize)
    def _fit_frame(self, event: Resize) -> None:
        width, height = event.size
        self.set_class(width >= ROOMY[0] and height >= ROOMY[1], "-roomy")
        self.set_class(height < CRAMPED_ROWS, "-cramped")

    def show_progress(self) -> None:
        """Called as the engine reports how far it has got."""

    def set_heading(self, heading: str, detail: str) -> None:
        self.heading.update(_heading(heading, detail))

    def say(self, message: str, *, error: bool = False) -> None:
        show_notice(self._notice, message, error=error)

    async def _reporting(self, job: Callable[[], Awaitable[object]]) -> None:
        try:
            if self.is_attached:
                await job()
        except GlasschatError as error:
            self.say(str(error), error=True)

    def attempt(self, job: Callable[[], Awaitable[object]], group: str = "view") -> None:
        """For what is only drawn: runs in the background, in place of the group's last job."""
        self.say("")
        self.run_worker(partial(self._reporting, job), group=group, exclusive=True)  # type: ignore[arg-type]

    def in_order(self, job: Callable[[], Awaitable[object]]) -> None:
        """For work whose result the next key may depend on: that key waits for it."""
        self.app.post_message(Submit(partial(self._reporting, job)))

    def ask[R](self, page: Page[R], then: Callable[[R], Awaitable[object]]) -> None:
        """Opens another page over this one, and acts on its answer in order."""

        def answered(answer: R | None) -> None:
            if answer is not None:
                self.in_order(partial(then, answer))

        self.app.push_screen(page, answered)

    def finish(self, result: T | None = None) -> None:
        if self.app.screen is self:  # a second key may arrive before the page is gone
            self.dismiss(result)

    def action_close(self) -> None:
        self.finish()


def show_notice(widget: Static, message: str, *, error: bool) -> None:
    if widget.is_attached and (message or widget.display):
        widget.update(f"✗ {safe(message)}" if error and message else safe(message))
        widget.set_class(error, "error")
        widget.display = bool(message)
