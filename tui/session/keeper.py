"""Saves the open conversation soon after each change, and carries on if the disk will not."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from glasschat.tui.conversations.database import StoreError, store_path
from glasschat.tui.conversations.store import Store
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.session.listener import Listener

SAVE_SECONDS = 0.4
RETRY_SECONDS = 5
REPLIES_IN_MEMORY = 8


class Keeper:
    def __init__(self, listener: Listener, *, save: bool) -> None:
        self._listener = listener
        self._timer: asyncio.TimerHandle | None = None
        self._unsaved: dict[Conversation, None] = {}
        self._deleted: set[str] = set()
        self.problem: str | None = None
        try:
            self.store = Store(store_path() if save else None)
        except StoreError as error:
            self.store, self.problem = Store(None), str(error)

    @property
    def saving(self) -> bool:
        return self.store.path is not None and self.problem is None

    @property
    def unsaved(self) -> list[Conversation]:
        return list(self._unsaved)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """For what the chat can do without."""
        try:
            yield
        except StoreError as error:
            self._listener.say(str(error), error=True)

    def note(self, conversation: Conversation) -> None:
        if conversation.id not in self._deleted:  # a reply being stopped may still report in
            self._unsaved[conversation] = None
        self._timer = self._timer or asyncio.get_running_loop().call_later(SAVE_SECONDS, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        for conversation in self.unsaved:
            try:
                self.store.save(conversation)
            except StoreError as error:
                if self.problem is None:
                    self._listener.say(
                        f"{error} The chat is kept in memory, and saving will be tried again.",
                        error=True,
                    )
                self.problem = str(error)
                self._timer = asyncio.get_running_loop().call_later(RETRY_SECONDS, self.flush)
                return
            del self._unsaved[conversation]
            if self.store.path:
                self.problem = None

    def forget(self, conversation: Conversation) -> None:
        self._deleted.add(conversation.id)
        self._unsaved.pop(conversation, None)

    def release_steps(self, conversation: Conversation) -> None:
        """Older replies' steps are read back from the store when they are looked at."""
        held = [n for n in conversation.walk() if n.held_steps and n.saved_steps == len(n.ids)]
        for node in sorted(held, key=lambda node: node.created)[:-REPLIES_IN_MEMORY]:
            node.held_steps = None
