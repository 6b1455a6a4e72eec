"""Has the engine read the chat, and the message being typed, before Enter is pressed."""

import asyncio
from contextlib import suppress

from glasschat.engine.service.client import EngineClient
from glasschat.engine.service.requests import ReadAhead
from glasschat.engine.steps import Message
from glasschat.tui.conversations.tree import Node
from glasschat.tui.session.composition import Outgoing
from glasschat.tui.session.replies import ReplyWriter
from glasschat.tui.session.state import State
from glasschat.weights.common.errors import GlasschatError

PAUSE_SECONDS = 0.15  # in the typing; every key stops the reading
STAND_IN = "?"  # for a message that is not begun


class AheadReader:
    """It only fills the engine's cache, so nothing depends on how far it gets."""

    def __init__(self, state: State, replies: ReplyWriter) -> None:
        self._state = state
        self._replies = replies
        self._subject: object = None
        self._task: asyncio.Task[None] | None = None
        state.notifier.observe(self._follow)

    @property
    def running(self) -> bool:
        return self._task is not None and not self._task.done()

    def _parent(self) -> Node | None:
        """The message that the one being typed will follow, if there is any use in reading."""
        state = self._state
        info = state.engine.info
        if info is None or info.spec is None:  # a server gets no text that has not been sent
            return None
        if state.conversation.raw or state.stepping or state.writing or state.composition.queued:
            return None
        if edited := state.composition.replaces:
            return edited.parent if edited.role == "user" else None
        leaf = state.conversation.leaf
        # Until there is more to read, the cache stays as it is, for looking into that reply.
        return None if self._replies.wrote_last(leaf) and not self._has_message else leaf

    @property
    def _has_message(self) -> bool:
        draft = self._state.composition.draft
        return bool(draft.attachments) or draft.text.lstrip()[:1] not in ("", "/")

    def _follow(self) -> None:
        state = self._state
        client = state.engine.client
        parent = self._parent()
        draft = state.composition.draft if self._has_message else None
        settings = state.conversation.system, state.changes, state.engine.edits
        subject = parent and (client, parent, settings, draft)
        if subject != self._subject:
            self._subject = subject
            self.stop()
            if parent and client:
                self._task = asyncio.create_task(self._read(client, parent))

    async def _read(self, client: EngineClient, parent: Node) -> None:
        await asyncio.sleep(PAUSE_SECONDS)
        state = self._state
        composition = state.composition
        outgoing = Outgoing(composition.draft, replaces=composition.replaces)
        message = Message("user", outgoing.as_sent.message if self._has_message else STAND_IN)
        # Whatever is wrong with it is said when it is sent.
        with suppress(GlasschatError):
            place = self._replies.place_after(parent, state.prompt_settings)
            assert not isinstance(place.prompt, str)
            request = ReadAhead(place._replace(prompt=[*place.prompt, message]))
            async for _ in client.stream(request, edits=state.engine.edits):
                pass

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
