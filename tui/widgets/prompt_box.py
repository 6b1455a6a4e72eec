"""The box that a message or a slash command is typed in."""

from functools import partial
from typing import ClassVar

from textual import events
from textual.actions import SkipAction
from textual.binding import Binding, BindingType

from glasschat.tui import slash
from glasschat.tui.conversations.attachments import Attachment
from glasschat.tui.session.composition import LONGEST_INLINE
from glasschat.tui.session.session import Session
from glasschat.tui.widgets.bindings import bindings
from glasschat.tui.widgets.completions import CompletionMenu
from glasschat.tui.widgets.editors import StateEditor, with_line_feeds
from glasschat.tui.widgets.messages import Perform, Submit


class PromptBox(StateEditor):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "submit", priority=True),
        Binding("ctrl+j,shift+enter", "newline", priority=True),
        Binding("tab", "complete", priority=True),
        Binding("escape", "close_menu", priority=True),
        *bindings(stepping=False),
    ]

    def __init__(self, session: Session, menu: CompletionMenu) -> None:
        self._session = session
        self._menu = menu
        super().__init__(self._edited)

    def _edited(self, text: str) -> None:
        self._session.drafter.set_text(text)
        self._offer_completions()

    def _offer_completions(self) -> None:
        state = self._session.state
        text = self.known_text
        prompts = self._session.settings.prompts
        completions = slash.complete_name(text, state.keymap)
        completions += slash.complete_argument(text, prompts, self.app.available_themes)
        # A message that is being edited was a message when it was sent.
        self._menu.offer([] if state.composition.replaces else completions, text)

    def put(self, text: str) -> None:
        super().put(text)
        self._menu.close()

    def action_newline(self) -> None:
        self.replace("\n", *self.selection, maintain_selection_offset=False)

    def _take(self, text: str) -> None:
        self.replace(text, (0, 0), self.document.end)
        self.move_cursor(self.document.end)

    def action_complete(self) -> None:
        if self._menu.highlighted is None:
            raise SkipAction
        self._take(self._menu.highlighted.text)

    def action_close_menu(self) -> None:
        if self._menu.highlighted is None:
            raise SkipAction
        self._menu.close()

    def action_submit(self) -> None:
        choice = self._menu.highlighted
        if choice and (self._menu.was_moved or " " not in self.known_text):
            is_argument = " " in self.known_text
            self._take(choice.text)
            if is_argument and choice.text.endswith(("/", " ")):  # there is more to come
                return
        self._menu.close()
        text = self.known_text
        command = None if self._session.state.composition.replaces else slash.parse(text)
        if command:
            self.post_message(Perform(command.action.name, command.argument, text))
        else:
            self.post_message(Submit(self._session.sender.send))

    def on_paste(self, event: events.Paste) -> None:
        if len(self.known_text) + len(event.text) > LONGEST_INLINE:
            event.prevent_default()
            pasted = Attachment("pasted text", with_line_feeds(event.text))
            self.post_message(Submit(partial(self._session.drafter.attach, [pasted])))

    def _go(self, offset: int, *, at_edge: bool) -> bool:
        """Through the completions or, past the edge of the text, through the sent messages."""
        if self._menu.highlighted:
            self._menu.move(offset)
            return True
        if at_edge:
            self.post_message(Submit(partial(self._session.drafter.recall, -offset)))
        return False

    def action_cursor_up(self, select: bool = False) -> None:
        at_edge = self.navigator.is_first_wrapped_line(self.cursor_location)
        if select or not self._go(-1, at_edge=at_edge):
            super().action_cursor_up(select)

    def action_cursor_down(self, select: bool = False) -> None:
        at_edge = self.navigator.is_last_wrapped_line(self.cursor_location)
        if select or not self._go(1, at_edge=at_edge):
            super().action_cursor_down(select)

    def choose(self, row: int) -> None:
        """A click on a completion."""
        if self._menu.point_at(row):
            self.action_submit()
