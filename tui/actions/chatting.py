"""The actions of a plain chat."""

from __future__ import annotations

from typing import TYPE_CHECKING

from glasschat.tui.actions.registry import action, add
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.screens.history import HistoryScreen
from glasschat.tui.screens.models import ModelsScreen
from glasschat.tui.screens.system_prompt import SystemPromptScreen
from glasschat.weights.common.errors import UsageError

if TYPE_CHECKING:
    from glasschat.tui.screens.chat.screen import ChatScreen


@action("escape")
def stop(screen: ChatScreen) -> None:
    """Stop the reply, cancel a download, or leave step mode or an edit."""
    chat, stepper = screen.chat, screen.stepper
    if stepper.active and (chat.writing or stepper.playing):
        stepper.pause()
    elif stepper.active:
        chat.stop()
        screen.leave_step_mode()
    elif chat.busy:
        chat.stop()
    elif screen.composer.editing:
        screen.composer.finish()
    elif screen.sender.waiting:
        screen.sender.waiting = False
    elif chat.link.loading:
        chat.link.close()
        screen.say("Loading was cancelled. ctrl+r tries again; ctrl+l chooses a model.")


@action("ctrl+g")
def continue_reply(screen: ChatScreen) -> None:
    """Continue a stopped reply, or a text from the cursor."""
    chat, leaf = screen.chat, screen.chat.conversation.leaf
    if chat.writing:
        return
    if chat.conversation.raw and not screen.stepper.active:
        screen.sender.continue_document()
        return
    if leaf.parent is None or (leaf.role == "assistant" and leaf.reason not in (None, "length")):
        raise UsageError("There is no stopped reply to continue.")
    chat.stop()
    screen.leave_step_mode()
    chat.enqueue(
        lambda: chat.resume(leaf) if leaf.role == "assistant" else chat.write(chat.new_reply(leaf))
    )


@action("ctrl+r")
def regenerate(screen: ChatScreen) -> None:
    """Write the reply again as a new branch, or restart a stopped engine."""
    screen.sender.keep_document_edits()
    chat, node = screen.chat, screen.stepper.node
    if chat.link.info is None and not chat.link.loading:
        chat.link.load(chat.link.options)
        return
    if node.parent is None:
        raise UsageError("There is no reply to regenerate yet.")
    chat.stop()
    reply = chat.new_reply(node.parent if node.role == "assistant" else node)
    screen.leave_step_mode()
    chat.enqueue(lambda: chat.write(reply))


@action("f2,ctrl+up")
def edit(screen: ChatScreen) -> None:
    """Edit your last message; again, the one before it."""
    conversation, editing = screen.chat.conversation, screen.composer.editing
    earlier = editing.lineage()[:-1] if editing else conversation.path()
    node = (
        screen.stepper.node
        if screen.stepper.active
        else next((n for n in reversed(earlier) if n.role == "user"), editing)
    )
    if conversation.raw:
        screen.leave_step_mode()
        screen.call_after_refresh(screen.document.focus)
    elif node is None or node.parent is None:
        raise UsageError("There is no message to edit yet.")
    else:
        screen.leave_step_mode()
        screen.composer.edit(node)


def _flip(screen: ChatScreen, offset: int) -> None:
    screen.sender.keep_document_edits()
    screen.stepper.flip(offset)


add("previous_branch", "alt+left", "Show the previous branch", lambda screen: _flip(screen, -1))
add("next_branch", "alt+right", "Show the next branch", lambda screen: _flip(screen, 1))


@action("ctrl+n")
def new_chat(screen: ChatScreen) -> None:
    """Start a new chat."""
    screen.opener.start_afresh()


@action("")
def switch_mode(screen: ChatScreen) -> None:
    """Start afresh in raw completion, or in chat."""
    screen.opener.wants_raw = not screen.chat.conversation.raw
    screen.opener.start_afresh()


@action("ctrl+o")
async def history(screen: ChatScreen) -> None:
    """Search, open, rename and delete conversations."""
    chat = screen.chat

    def changed(conversation: str, title: str | None) -> None:
        if conversation == chat.conversation.id and title is not None:
            chat.conversation.title = title
        elif conversation == chat.conversation.id:
            chat.keeper.forget(chat.conversation)
            screen.opener.open_conversation(
                Conversation(system=chat.conversation.system, raw=chat.conversation.raw)
            )

    chat.keeper.flush()
    chosen = await screen.app.push_screen_wait(HistoryScreen(chat.keeper.store, changed))
    if chosen and chosen != chat.conversation.id:
        screen.opener.open_conversation(chat.keeper.store.load(chosen))


@action("ctrl+l")
async def models(screen: ChatScreen) -> None:
    """Choose or download a model."""
    picker = ModelsScreen(screen.chat.link.options, screen.opener.server)
    if chosen := await screen.app.push_screen_wait(picker):
        screen.opener.switch_model(chosen.model, chosen.server)


@action("ctrl+b")
async def system_prompt(screen: ChatScreen) -> None:
    """Edit the system prompt, or use a saved one."""
    conversation = screen.chat.conversation
    text = await screen.app.push_screen_wait(
        SystemPromptScreen(conversation.system, screen.settings)
    )
    if text is not None and text != conversation.system:
        conversation.system = text
        screen.stepper.forget_scores()
        screen.stepper.settings_changed()
        screen.chat.changed()


@action("pageup")
def scroll_up(screen: ChatScreen) -> None:
    """Scroll up."""
    if screen.document.display:
        screen.document.action_cursor_page_up()
    elif screen.transcript.scroll_y:
        screen.transcript.scroll_page_up(animate=False)
    else:
        screen.transcript.show_earlier()


@action("pagedown")
def scroll_down(screen: ChatScreen) -> None:
    """Scroll down."""
    if screen.document.display:
        screen.document.action_cursor_page_down()
    else:
        screen.transcript.scroll_page_down(animate=False)


@action("ctrl+c")
def interrupt(screen: ChatScreen) -> None:
    """Copy the selection; else stop the reply; else quit."""
    selected = screen.get_selected_text() or getattr(screen.focused, "selected_text", "")
    if selected:
        screen.copy(selected)
        screen.clear_selection()
    elif screen.chat.writing or screen.stepper.playing:
        screen.stepper.pause()
    else:
        screen.app.exit(return_code=130)
