"""Takes in what is typed, recalled and attached."""

import asyncio
from collections.abc import Sequence

from glasschat.engine.service.requests import CountTokens
from glasschat.engine.steps import check_text
from glasschat.tui.conversations.attachments import SEPARATOR, Attachment, Draft
from glasschat.tui.paths import read_attachments
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.replies import ReplyWriter
from glasschat.tui.session.scheduling import BackgroundJob
from glasschat.tui.session.state import State
from glasschat.tui.session.storage import Storage
from glasschat.tui.text import plural
from glasschat.weights.common.errors import UsageError

PROMPTS_TO_TRY = (
    "Why is the sky blue?",
    "Write a haiku about a lighthouse.",
    "Reverse a string in Python.",
)


class Drafter:
    """The editors report each keystroke here at once, so they and the state never disagree."""

    def __init__(
        self, state: State, storage: Storage, replies: ReplyWriter, navigator: Navigator
    ) -> None:
        self._state = state
        self._storage = storage
        self._replies = replies
        self._navigator = navigator
        self.counting = BackgroundJob(state.notifier)

    def _show(self, draft: Draft) -> None:
        self._state.composition.show(draft)
        self._replies.store_unsent()

    def set_text(self, text: str) -> None:
        self._show(self._state.composition.draft._replace(text=text))

    def suggest(self, text: str) -> None:
        """After whatever has been typed, or in place of the last suggestion."""
        draft = self._state.composition.draft
        if draft.text in PROMPTS_TO_TRY:
            draft = draft._replace(text="")
        self._show(draft.then(Draft(text)))

    def give_back(self, text: str) -> None:
        """Before whatever is in the box."""
        self._show(Draft(text).then(self._state.composition.draft))

    def set_message(self, message: str) -> None:
        """Attachments stay folded if the message still begins with them."""
        draft = self._state.composition.draft
        attached = draft._replace(text="").message
        if message == attached or message.startswith(attached + SEPARATOR):
            self._show(Draft.from_message(message, draft.parts))
        else:
            self._show(Draft(message))

    def set_document(self, text: str, caret: tuple[int, int]) -> None:
        """Typing stops a reply that is being written into it."""
        state = self._state
        state.conversation.document = text
        state.caret = caret
        self._replies.interrupt()
        self._storage.note(state.conversation)
        state.notifier.typed()

    def move_caret(self, caret: tuple[int, int]) -> None:
        self._state.caret = caret

    async def recall(self, offset: int) -> None:
        """1 is a message further back. In an empty chat, the other way has prompts to try."""
        state = self._state
        composition = state.composition
        is_new_chat = not state.conversation.root.children and not state.conversation.raw
        ring = ("", *PROMPTS_TO_TRY)
        if is_new_chat and not composition.recalling and composition.draft.text in ring:
            number = ring.index(composition.draft.text) - offset
            if number >= 0:
                self.set_text(ring[number % len(ring)])
                return
        if not composition.recalling and offset > 0:
            composition.begin_recall(await self._storage.recent_prompts())
        composition.recall(offset)
        self._replies.store_unsent()

    async def edit_message(self) -> None:
        """The one under the cursor; or the user's last, or the one before that being edited."""
        state = self._state
        editing = state.composition.replaces
        earlier = editing.lineage()[:-1] if editing else state.conversation.path()
        typed = (node for node in reversed(earlier) if node.role == "user")
        node = state.node if state.stepping else next(typed, editing)
        if node is None:
            raise UsageError("There is no message to edit yet.")
        await self._navigator.leave_step_mode()
        if node is not editing:
            state.composition.edit(node)
        self._replies.store_unsent()

    def give_up_edit(self) -> None:
        self._state.composition.finish()
        self._replies.store_unsent()

    async def attach_files(self, typed: str) -> None:
        """All that `typed` names, or none of them."""
        attachments, skipped = await asyncio.to_thread(read_attachments, typed)
        await self.attach(attachments)
        if skipped:
            self._state.notifier.say(f"Left out, since they are not text: {', '.join(skipped)}.")

    async def attach(self, attachments: Sequence[Attachment]) -> None:
        draft = self._state.composition.draft.then(Draft("", tuple(attachments)))
        check_text(draft.message)
        self._show(draft)
        await self.count_tokens()

    def detach(self) -> None:
        draft = self._state.composition.draft
        self._show(draft._replace(attachments=draft.attachments[:-1]))

    async def counted(self, attachment: Attachment) -> Attachment:
        engine = self._state.engine
        if attachment.tokens is not None or engine.info is None or engine.info.spec is None:
            return attachment
        return attachment._replace(tokens=await engine.ask(CountTokens(attachment.text)))

    async def count_tokens(self) -> None:
        """In the background, since the engine may be busy with a reply."""
        await self.counting.start(self._count_tokens)

    async def _count_tokens(self) -> None:
        state = self._state
        for attachment in state.composition.draft.attachments:
            counted = await self.counted(attachment)
            draft = state.composition.draft
            attachments = tuple(counted if a is attachment else a for a in draft.attachments)
            self._show(draft._replace(attachments=attachments))
        tokens = sum(a.tokens or 0 for a in state.composition.draft.attachments)
        if (info := state.engine.info) and tokens >= info.context > 0:
            raise UsageError(
                f"That is {plural(tokens, 'token')}, and the window holds {info.context:,}. "
                f"{state.keymap['detach']} removes an attachment."
            )
