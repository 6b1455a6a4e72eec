"""Changes the model that the chat goes on with, and shows what the change did."""

from dataclasses import replace

from glasschat.engine.edits import SERVER_TAKES_NO_EDITS, UNEDITED, ModelEdits
from glasschat.engine.options import ModelInfo
from glasschat.tui.conversations.tree import Node
from glasschat.tui.paths import to_path
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.replies import ReplyWriter
from glasschat.tui.session.state import State
from glasschat.tui.session.storage import Storage
from glasschat.weights.common.errors import UsageError


class ModelEditor:
    def __init__(
        self, state: State, storage: Storage, replies: ReplyWriter, navigator: Navigator
    ) -> None:
        self._state = state
        self._storage = storage
        self._replies = replies
        self._navigator = navigator

    def editable(self) -> ModelInfo:
        info = self._state.engine.ready()
        if info.spec is None:
            raise UsageError(SERVER_TAKES_NO_EDITS)
        return info

    async def apply(self, edits: ModelEdits) -> None:
        """In place of those before. A reply that is running stops: it holds one model's numbers."""
        state = self._state
        self.editable()
        await self._replies.stop()
        await state.engine.edit(edits)
        self._replies.remember_setup()
        self._storage.note(state.conversation)
        await self._navigator.refresh(scores_too=True)
        keymap = state.keymap
        state.notifier.say(
            f"Replies now come from the edited model. {keymap['regenerate']} writes the last one "
            f"again, and {keymap['beside_unedited']} sets one beside the unedited reply."
            if edits
            else "The model is unedited."
        )

    async def switch_off(self, *parts: str) -> None:
        edits = self.editable().edits
        await self.apply(edits.with_changes({"off": (*edits.off, *parts)}))

    async def switch_on(self, parts: str) -> None:
        """With no parts, every edit goes."""
        edits = self.editable().edits
        named = ModelEdits(off=(parts,)).factors
        if unedited := [part for part in named if part not in edits.factors]:
            key = self._state.keymap["edits"]
            raise UsageError(f"{unedited[0]} is not edited. {key} shows what is.")
        kept = {str(part): factor for part, factor in edits.factors.items() if part not in named}
        await self.apply(edits.with_changes({"off": (), "scale": kept}) if named else UNEDITED)

    async def scale(self, typed: str) -> None:
        edits = self.editable().edits
        earlier = [f"{part}={factor}" for part, factor in edits.factors.items()]
        await self.apply(edits.with_changes({"off": (), "scale": (*earlier, typed)}))

    async def steer(self, typed: str) -> None:
        """`TOWARD | AWAY`, a file, or a number for the strength."""
        edits = self.editable().edits
        toward, bar, away = map(str.strip, typed.partition("|"))
        changes: dict[str, object]
        if bar:
            changes = {"toward": toward, "away": away}
        elif edits.steers and typed.lstrip("+-").replace(".", "", 1).isdecimal():
            await self.apply(edits.with_changes({"steer_strength": typed}))
            return
        elif to_path(typed).is_file():
            changes = {"steer": to_path(typed).absolute()}
        else:
            raise UsageError(
                f"There is no file {typed!r:.80}. Name a control vector's file, or two texts, as "
                "in /steer I love this | I hate this"
            )
        await self.apply(edits.without_steering().with_changes(changes))

    async def unedited_beside(self) -> tuple[Node, Node]:
        """The reply at the cursor, after a sibling by the unedited model with the same seed.

        If there is none yet, it is written in the background.
        """
        state = self._state
        await self._navigator.hold_still()
        info = self.editable()
        reply = state.node
        if not (reply.edits and reply.parent and reply.sampling):
            raise UsageError(
                f"An edited model did not write this. {state.keymap['edits']} edits the model, and "
                f"{state.keymap['regenerate']} writes the reply again."
            )
        sampling = reply.sampling

        async def is_current(node: Node) -> bool:
            named = (node.model, node.vocabulary) == (info.label_with(node.edits), info.vocabulary)
            has_steps = named and bool(state.steps_of(node))
            return has_steps and await self._replies.same_odds(node, 0, sampling)

        if not await is_current(reply):
            raise UsageError(
                "Another model or system prompt was behind this reply, so more than the edits "
                f"would differ. {state.keymap['regenerate']} writes it again."
            )
        for other in reply.siblings:
            alike = not other.edits and other.sampling == sampling and other.reason
            drawn = alike and not any(step.forced for step in state.steps_of(other))
            if drawn and await is_current(other):
                return other, reply
        twin = Node.reply_by(replace(info, edits=UNEDITED), sampling)
        shown = state.conversation.leaf
        state.conversation.add(reply.parent, twin)
        state.conversation.select(shown)
        await self._replies.run(twin, lambda: self._replies.write(twin, sampling=sampling))
        return twin, reply
