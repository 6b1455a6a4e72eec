"""What the chat and the document share. They draw the session's state, and send it intents."""

import time
from collections.abc import Iterable
from typing import ClassVar

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import Screen
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Static

from glasschat.tui.screens.page import show_notice
from glasschat.tui.session.notices import Notice
from glasschat.tui.session.session import Session
from glasschat.tui.widgets import key_bar
from glasschat.tui.widgets.composer import Composer
from glasschat.tui.widgets.lines import Drawing, LineView
from glasschat.tui.widgets.panel import Panel
from glasschat.tui.widgets.status import status_line
from glasschat.tui.widgets.transcript import Transcript

NOTICE_SECONDS = 6
PANEL_SECONDS = 0.25
PATIENCE_SECONDS = 0.2  # a step that comes sooner is drawn without “Computing…” flashing first


class MainScreen(Screen[None]):
    RAW: ClassVar[bool]  # the kind of conversation that it shows
    PLACEHOLDER: ClassVar[str]
    AUTO_FOCUS = ""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.state = state = session.state
        self.transcript = Transcript(session)
        self.panel = Panel(session)
        self.composer = Composer(session, self.PLACEHOLDER)
        self._status = Drawing(
            lambda width, palette: status_line(state, session.storage.status, width, palette),
            id="status",
        )
        self._body = Vertical(id="body")
        self._key_bar = key_bar.KeyBar(state, self._hints)
        self._notice = Static(markup=False, classes="notice")
        self._shown_notice: Notice | None = None
        self._notice_timer: Timer | None = None
        self._patience_timer: Timer | None = None
        self._was_stepping = False
        self._redraw_due = False
        self._revision = -1  # of the state, when it was last drawn
        self._panel_drawn_at = 0.0
        self._panel_shows: object = None

    def views(self) -> Iterable[Widget]:
        """Those that may take the place of the transcript."""
        raise NotImplementedError

    def display_view(self) -> None:
        """Displays the view that the state calls for."""
        raise NotImplementedError

    def sync_editors(self) -> None:
        self.composer.box.show(self.state.composition.draft.text)

    def scroll_by_page(self, direction: int) -> None:
        self.transcript.scroll_by_page(direction)

    def compose(self) -> ComposeResult:
        yield self._status
        with self._body:
            yield self.transcript
            yield from self.views()
            yield self.panel
            yield self._notice
            yield self.composer
        yield self._key_bar

    def on_mount(self) -> None:
        self.set_focus(self.composer.box)
        self.state.notifier.observe(self._state_changed)
        self.sync_editors()
        self._redraw()

    def on_screen_resume(self) -> None:
        self._revision = -1
        self._state_changed()

    def on_descendant_focus(self) -> None:
        self._key_bar.redraw()

    def _state_changed(self) -> None:
        if not self.composer.box.is_running:  # the app is closing
            return
        self.sync_editors()
        if self._redraw_due or self.state.conversation.raw != self.RAW:
            return
        if self._revision == self.state.notifier.revision:
            self.call_after_refresh(self._follow_typing)  # the letter itself is drawn first
        else:
            self._redraw_due = True
            self.call_later(self._redraw)

    def _follow_typing(self) -> None:
        self.composer.redraw()
        self._key_bar.follow_hints()

    def _redraw(self) -> None:
        state = self.state
        self._redraw_due = False
        self._revision = state.notifier.revision
        self.display_view()
        has_numbers = bool(state.conversation.root.children)
        self.panel.display = state.stepping or (state.display.panel and has_numbers)
        self._body.set_class(not self.panel.display, "-without-panel")
        self.follow_mode()
        # While the terminal is in the background, Textual keeps the focus to give it back.
        if self.app.app_focus and (self.focused is None or not self.focused.display):
            self.set_focus(self.panel if state.stepping else self.composer.box)
        self._show_notice()
        self.composer.redraw()
        awaited = state.at_next and self.session.busy and state.step is None
        if not awaited or state.engine.progress:
            self._paint()
        elif self._patience_timer is None:
            self._patience_timer = self.set_timer(PATIENCE_SECONDS, self._paint)

    def follow_mode(self) -> None:
        """The keyboard goes to the panel as step mode begins, and to the box as it ends."""
        stepping = self.state.stepping
        if stepping != self._was_stepping:
            self._was_stepping = stepping
            self.set_class(stepping, "-stepping")
            self.set_focus(self.panel if stepping else self.composer.box)

    def _paint(self) -> None:
        if self._patience_timer:
            self._patience_timer.stop()
            self._patience_timer = None
        if self.state.conversation.raw != self.RAW:
            return
        views: list[LineView] = [self.transcript]
        if self._panel_is_due():
            views += [self._status, self.panel, self._key_bar]
        for view in views:
            if view.display:
                view.redraw()

    def _panel_is_due(self) -> bool:
        """While a reply streams, it is drawn only as often as it can be read."""
        state = self.state
        streaming = state.writing if state.writing and state.writing.ids else None
        now = time.monotonic()
        is_recent = now - self._panel_drawn_at < PANEL_SECONDS
        if streaming and is_recent and self._panel_shows == (streaming, state.mode, state.display):
            return False
        self._panel_drawn_at = now
        self._panel_shows = streaming, state.mode, state.display
        return True

    def _show_notice(self) -> None:
        notice = self.state.notifier.notice
        if notice is self._shown_notice:
            return
        self._shown_notice = notice
        if self._notice_timer:
            self._notice_timer.stop()
        if notice is None:
            self._hide_notice()
            return
        show_notice(self._notice, notice.text, error=notice.error)
        if not notice.error:
            self._notice_timer = self.set_timer(NOTICE_SECONDS, self._hide_notice)

    def _hide_notice(self) -> None:
        show_notice(self._notice, "", error=False)

    def _hints(self) -> key_bar.Hints:
        if self.focused is self.panel:
            return key_bar.step_hints(self.state)
        if self.composer.menu.highlighted:
            return key_bar.COMPLETING
        return key_bar.typing_hints(self.state)
