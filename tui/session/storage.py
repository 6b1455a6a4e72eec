"""Saves conversations soon after each change, off the event loop, and carries on if it cannot."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from glasschat.tui.conversations import prompts
from glasschat.tui.conversations.changes import Changes, capture, confirm, has_changes
from glasschat.tui.conversations.database import (
    BUSY_SECONDS,
    DamagedError,
    LockedError,
    StoreError,
    store_path,
)
from glasschat.tui.conversations.search import Summary, find_in_memory
from glasschat.tui.conversations.store import Store
from glasschat.tui.conversations.tree import Conversation
from glasschat.weights.common.errors import UsageError
lazy from glasschat.tui.conversations.rescue import rescue

SAVE_SECONDS = 0.4
RETRY_SECONDS = 5
LOCKED_RETRY_SECONDS = 0.5
LOCK_PATIENCE_SECONDS = 0.25  # everything else that needs the store waits behind it
REPLIES_IN_MEMORY = 8
NOTHING_IS_READ = "--no-save opens no stored conversation. Leave it out to go on with one."


class Storage:
    """The app's way to the store. The tree is read on the event loop, and one thread writes it."""

    def __init__(
        self,
        *,
        save: bool,
        on_status: Callable[[], None],
        on_problem: Callable[[str], None],
        on_deleted: Callable[[Conversation], None],
    ) -> None:
        self._save = save
        self._on_status = on_status
        self._on_problem = on_problem
        self._on_deleted = on_deleted
        self._worker = ThreadPoolExecutor(1, "storage")
        self._store: Store | None = None
        self._unusable: StoreError | None = None  # why nothing will be saved in this run
        self._trouble: StoreError | None = None  # why something is not saved now
        self._noted: dict[Conversation, None] = {}  # the latest last
        self._known: dict[str, Conversation] = {}  # all that were noted in this run
        self._deleted: set[str] = set()
        self._writing: tuple[Conversation, Changes, Future[bool]] | None = None
        self._turn = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._rounds: set[asyncio.Task[None]] = set()
        self._closed = False

    @property
    def status(self) -> str:
        return "not saved" if self._trouble or not self._save else ""

    async def open(self) -> None:
        await self.flush()

    def note(self, conversation: Conversation, *, now: bool = False) -> None:
        if self._closed or conversation.id in self._deleted:  # a stopped reply may still report in
            return
        self._noted.pop(conversation, None)
        self._noted[conversation] = None
        self._known[conversation.id] = conversation
        if now:
            self._start_round()
        else:
            self._save_after(SAVE_SECONDS)

    async def flush(self) -> None:
        if not self._closed:
            await asyncio.shield(self._start_round())

    async def call[T](self, job: Callable[[Store], T]) -> T:
        return await asyncio.wrap_future(self._submit(job))

    async def load(self, name: str) -> Conversation:
        if unsaved := self._unsaved_called(name):
            return unsaved
        try:
            stored = await self.call(lambda store: store.load(name))
        except UsageError:
            if self._store is None or self._store.path:
                raise
            # It was looked for in memory, and may well be in the file.
            raise self._unusable or UsageError(NOTHING_IS_READ) from None
        return self._unsaved_called(stored.id) or stored

    async def summaries(self, query: str) -> list[Summary]:
        await self.flush()
        try:
            stored = await self.call(lambda store: store.summaries(query))
        except StoreError:
            if not self._unsaved():
                raise
            stored = []
        found = {summary.id: summary for summary in stored}
        for conversation in self._unsaved() if self._trouble else ():
            if summary := find_in_memory(conversation, query):
                found[summary.id] = summary
        return sorted(found.values(), key=lambda summary: summary.updated, reverse=True)

    async def recent_prompts(self) -> list[str]:
        unsaved = {conversation.id: conversation for conversation in self._unsaved()}
        sent = []
        if self._store:
            with suppress(StoreError):  # not on the worker, which may be waiting for a lock
                sent = await asyncio.to_thread(self._store.sent_prompts)
        sent = [prompt for prompt in sent if prompt.conversation not in unsaved]
        for conversation in unsaved.values():
            sent += prompts.prompts_in(conversation)
        kept = [prompt for prompt in sent if prompt.conversation not in self._deleted]
        kept.sort(key=lambda prompt: prompt.created)
        return prompts.without_repeats(kept)[-prompts.MOST_PROMPTS :]

    async def delete(self, conversation_id: str) -> Conversation:
        await self.flush()
        async with self._turn:
            unsaved = self._unsaved_called(conversation_id)
            if unsaved:
                copy = unsaved.duplicate()
            else:
                copy = await self.call(lambda store: store.load(conversation_id).duplicate())
            if unsaved is None or unsaved.stored is not None:
                await self.call(lambda store: store.delete(conversation_id))
            self._forget(conversation_id)
        await self.flush()  # what could not be saved may be gone now
        return copy

    async def rename(self, conversation_id: str, title: str) -> None:
        if not self._unsaved_called(conversation_id):
            await self.call(lambda store: store.rename(conversation_id, title))
        for conversation in (*self._noted, *self._known.values()):
            if conversation.id == conversation_id and conversation.title != title:
                conversation.title = title
                self._after_rename(conversation)
        await self.flush()

    def _after_rename(self, conversation: Conversation) -> None:
        """Unless a save is due anyway, the store has the new title already."""
        if conversation not in self._noted and conversation.stored:
            label = conversation.label
            conversation.stored = conversation.stored._replace(
                title=conversation.title, label=label
            )

    async def read_steps(self, conversation: Conversation) -> None:
        """Those of the newest replies that are shown, so that their unsure words can be marked."""
        replies = [node for node in conversation.path() if node.ids]
        with suppress(StoreError):  # looking at one of them will tell of it
            for node in reversed(replies[-REPLIES_IN_MEMORY:]):
                if node.held_steps is None:
                    steps = await asyncio.to_thread(node.fetch_steps)
                    node.held_steps = node.held_steps or steps

    def release_steps(self, conversation: Conversation) -> None:
        """Older replies' steps are read back from the store when they are looked at."""
        for known in {conversation, *self._known.values()}:
            held = [n for n in known.walk() if n.held_steps and n.saved_steps == len(n.ids)]
            held.sort(key=lambda node: node.created, reverse=True)
            for node in held[REPLIES_IN_MEMORY:] if known is conversation else held:
                node.held_steps = None

    def close(self) -> str:
        if self._closed:
            return ""
        self._closed = True
        self._cancel_timer()
        self._worker.shutdown()
        with suppress(StoreError):
            self._finish_write()
        lost, problem = self._save_for_the_last_time()
        text = ""
        if lost and self._save:
            text = rescue(lost, str(problem))
        if self._store:
            self._store.set_patience(0)
            self._store.close()
        return text

    def _save_for_the_last_time(self) -> tuple[list[Conversation], StoreError | None]:
        """Returns the conversations that are not safely on the disk, and why."""
        problem = None
        patience = BUSY_SECONDS
        for conversation in self._unsaved() if self._save else ():
            try:
                store = self._opened()
                store.set_patience(patience)
                store.save(conversation)
                del self._noted[conversation]
            except StoreError as error:
                problem = error
                patience = 0
        problem = self._unusable or problem
        in_memory = self._store is not None and self._store.path is None
        lost = self._unsaved()
        if in_memory or isinstance(problem, DamagedError):  # what was saved earlier is in doubt too
            lost = list(dict.fromkeys([*self._known.values(), *lost]))
        return [conversation for conversation in lost if not conversation.is_empty], problem

    def _opened(self) -> Store:
        """On the worker thread. A store that is only locked is tried again the next time."""
        if self._store is None:
            try:
                self._store = Store(store_path() if self._save else None, LOCK_PATIENCE_SECONDS)
            except LockedError:
                raise
            except StoreError as error:
                self._unusable = error
                self._store = Store(None)
            if self._store.read_only:
                self._unusable = StoreError(f"{store_path()} is read-only. Check its permissions.")
        return self._store

    def _submit[T](self, job: Callable[[Store], T]) -> Future[T]:
        if self._closed:
            raise StoreError("The conversations have been closed.")
        return self._worker.submit(lambda: job(self._opened()))

    def _unsaved(self) -> list[Conversation]:
        return [conversation for conversation in self._noted if has_changes(conversation)]

    def _unsaved_called(self, name: str) -> Conversation | None:
        name = name.strip().lower()
        if name == "last":
            return next(reversed(self._unsaved()), None)
        matches = [c for c in self._unsaved() if name and c.id.startswith(name)]
        return matches[-1] if len({c.id for c in matches}) == 1 else None

    def _forget(self, conversation_id: str) -> None:
        self._deleted.add(conversation_id)
        self._known.pop(conversation_id, None)
        self._noted = {c: None for c in self._noted if c.id != conversation_id}

    def _save_after(self, seconds: float) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._start_round)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _start_round(self) -> asyncio.Task[None]:
        self._cancel_timer()
        task = asyncio.create_task(self._save_noted())
        self._rounds.add(task)
        task.add_done_callback(self._rounds.discard)
        return task

    async def _save_noted(self) -> None:
        async with self._turn:
            failure = await self._try_each()
            if self._closed:
                return
            if failure and not self._unusable:
                locked = isinstance(failure, LockedError)
                self._cancel_timer()
                self._save_after(LOCKED_RETRY_SECONDS if locked else RETRY_SECONDS)
            self._report(self._unusable or failure)

    async def _try_each(self) -> StoreError | None:
        failure = None
        try:
            if self._store is None:
                await self.call(lambda store: None)
        except StoreError as error:
            return error
        for conversation in list(self._noted):
            try:
                await self._save_one(conversation)
            except LockedError as error:
                return error
            except StoreError as error:  # the next may be small enough to fit
                failure = error
        return failure

    async def _save_one(self, conversation: Conversation) -> None:
        if has_changes(conversation):
            changes = capture(conversation)
            future = self._submit(lambda store: store.write(changes))
            self._writing = (conversation, changes, future)
            with suppress(StoreError):  # raised again below
                await asyncio.shield(asyncio.wrap_future(future))
            if not self._finish_write():
                self._on_deleted(conversation)
        if not has_changes(conversation):
            self._noted.pop(conversation, None)

    def _finish_write(self) -> bool:
        """Takes in how the last write went. False if its conversation had been deleted."""
        if self._writing is None:
            return True
        conversation, changes, future = self._writing
        self._writing = None
        if not future.result():
            self._forget(conversation.id)
            return False
        assert self._store is not None
        confirm(conversation, changes, self._store.read_steps)
        return True

    def _report(self, trouble: StoreError | None) -> None:
        changed = (trouble is None) != (self._trouble is None)
        self._trouble = trouble
        if not changed:
            return
        self._on_status()
        if trouble:
            outlook = "printed when you quit" if self._unusable else "saving will be tried again"
            self._on_problem(f"{trouble} The chat is kept in memory, and {outlook}.")
