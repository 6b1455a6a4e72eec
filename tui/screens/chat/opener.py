"""Opens models, conversations and files on the main screen."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from glasschat.engine.options import ModelInfo
from glasschat.tui.actions import views
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.files import TextFile
from glasschat.tui.launch import Launch
from glasschat.tui.remembered import MODEL_FLAGS, last_model, remember_model

if TYPE_CHECKING:
    from glasschat.tui.screens.chat.screen import ChatScreen


class Opener:
    def __init__(self, screen: ChatScreen, launch: Launch) -> None:
        self._screen, self._launch, self._tour = screen, launch, launch.tour
        self._configured: dict[str, Any] = {}  # the sampling settings that came with this model
        self.wants_raw = launch.raw
        self.server: str | None = None  # still on offer after a model here has been chosen

    def start(self) -> None:
        screen, launch, flags = self._screen, self._launch, self._launch.flags
        chat, keeper = screen.chat, screen.chat.keeper
        self.server = screen.settings.setup(flags).options.server
        with keeper.guarded():
            screen.composer.box.sent = keeper.store.recent_prompts()
            if not (flags.keys() & {"model", "adapter"} or self.server or launch.tour):
                flags = last_model(keeper.store, screen.settings) | flags
        setup = screen.settings.setup(flags)
        chat.changes, self._configured = dict(setup.sampling), setup.sampling
        self.open_conversation(Conversation(system=setup.system or "", raw=launch.raw))
        with screen.guarded():
            if launch.file:
                self.open_file(launch.file)
            elif launch.resume:
                self.open_conversation(keeper.store.load("last"))
                if "system" in flags:
                    chat.conversation.system = setup.system or ""
        if keeper.problem:
            screen.say(
                f"{keeper.problem} Until then nothing is saved, but f10 exports.", error=True
            )
        screen.call_after_refresh(chat.link.load, setup.options)

    def loaded(self, info: ModelInfo) -> None:
        screen, chat = self._screen, self._screen.chat
        if not chat.link.options.server and not self._tour:
            with chat.keeper.guarded():
                remember_model(chat.keeper.store, chat.link.options, screen.settings)
        notices = list(info.notices)
        if not chat.conversation.root.children and not chat.conversation.document:
            chat.conversation.raw = self.wants_raw or not info.chat
        elif not info.chat and not chat.conversation.raw:
            self.start_afresh()
            notices.append(
                f"{info.name} has no chat template, so it continues plain text. The chat is under "
                "ctrl+o."
            )
        if self._tour:
            screen.run_guarded(views.tour(screen, self._tour))
            self._tour = None
        screen.sender.send_waiting()
        screen.stepper.settings_changed()
        if notices:  # last, since sending a waiting message clears the line
            screen.say(" ".join(notices))

    def switch_model(self, model: str, server: str | None = None) -> None:
        screen, chat = self._screen, self._screen.chat
        flags = {name: v for name, v in self._launch.flags.items() if name not in MODEL_FLAGS}
        setup = screen.settings.setup(flags | {"model": model, "server": server})
        by_hand = {name: v for name, v in chat.changes.items() if v != self._configured.get(name)}
        chat.stop()
        chat.speed = None
        chat.changes, self._configured, chat.upcoming = (
            setup.sampling | by_hand,
            setup.sampling,
            None,
        )
        screen.stepper.forget_scores()
        chat.link.load(setup.options)

    def open_conversation(self, conversation: Conversation) -> None:
        screen = self._screen
        screen.chat.open(conversation)
        screen.leave_step_mode()
        screen.stepper.forget_scores()
        screen.composer.reset(conversation.draft)
        screen.document.file = None
        screen.document.open(conversation.document, conversation.leaf)

    def start_afresh(self, document: str = "") -> None:
        """The system prompt, and whatever is being typed, come along."""
        chat = self._screen.chat
        self._screen.keep_typing()
        old, info = chat.conversation, chat.link.info
        raw = self.wants_raw or bool(info and not info.chat)
        fresh = Conversation(system=old.system, raw=raw, draft=old.draft, document=document)
        if old.draft:
            old.draft = ""
            chat.keeper.note(old)
        self.open_conversation(fresh)
        chat.changed()

    def open_file(self, path: Path) -> None:
        file, screen = TextFile(path), self._screen
        text, self.wants_raw = file.load(), True
        self.start_afresh(text)
        screen.document.file = file
        screen.call_after_refresh(screen.document.focus)
