"""The actions that open a view of the conversation or the model."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.service.requests import Place, ReadContext, Upcoming, Write
from glasschat.engine.steps import Step
from glasschat.tui.actions.registry import action, add
from glasschat.tui.screens.branches import BranchesScreen, parting_lines
from glasschat.tui.screens.chat.help import help_lines
from glasschat.tui.screens.compare import CompareScreen
from glasschat.tui.screens.context import ContextScreen
from glasschat.tui.screens.dialogs import Reader
from glasschat.tui.screens.inspector.screen import InspectorScreen
from glasschat.tui.screens.sampler import SamplerScreen
from glasschat.weights.common.errors import UsageError

if TYPE_CHECKING:
    from glasschat.tui.screens.chat.screen import ChatScreen

key = partial(action, stepping=True)


@action("f1")
def show_help(screen: ChatScreen) -> None:
    """List every key."""
    draw = partial(help_lines, screen.settings.keys, screen.stepper.active)
    screen.app.push_screen(Reader("Keys", draw))


@action("ctrl+s")
async def sampling(screen: ChatScreen) -> None:
    """Change sampling settings, and see each stage at work."""
    chat, stepper = screen.chat, screen.stepper
    was_writing = chat.writing
    chat.stop()

    async def peek(settings: Sampling) -> Step | None:
        node = stepper.node
        return await chat.peek(node, stepper.index, settings) if node.role == "assistant" else None

    await screen.app.push_screen_wait(SamplerScreen(chat, peek))
    stepper.settings_changed()
    if was_writing:
        chat.enqueue(lambda: chat.resume(was_writing))


@action("f4")
def token_view(screen: ChatScreen) -> None:
    """Show replies as coloured tokens, or as text."""
    screen.transcript.as_tokens = not screen.transcript.as_tokens


@action("f6")
def thoughts(screen: ChatScreen) -> None:
    """Fold or unfold a reasoning model's thinking."""
    screen.transcript.thoughts = not screen.transcript.thoughts


@action("f3")
async def inspector(screen: ChatScreen) -> None:
    """Look inside the model at the cursor's token."""
    chat, stepper, place = screen.chat, screen.stepper, screen.stepper.place(generated=False)
    node, index, steps = stepper.node, stepper.index, stepper.steps_of(stepper.node)
    if (
        not place.prefix
        and not (node.ids and chat.knows_tokens(node, chat.link.ready()))
        and node.text
    ):
        tokens = await chat.link.ask(ReadContext(place))
        position = steps[index].context_tokens if steps and not node.ids else len(tokens) - 1
        screen.app.push_screen(InspectorScreen(chat.link, tokens, position, {}))
        return
    # The context is the one in which the next token was chosen, whatever was cut later.
    following = min(index + 1, len(steps) - (not stepper.can_grow(node)))
    tokens = await chat.link.ask(ReadContext(chat.place(node, following)))
    start, cut = (
        len(tokens) - following,
        steps[min(following, len(steps) - 1)].dropped if steps else 0,
    )
    later = [step for step in steps[following:] if step.dropped == cut]
    tokens += [step.token() for step in later]
    by_position = {start + n: step for n, step in enumerate(steps[: following + len(later)])}
    if steps and not await chat.reproduces(node, min(following, len(steps) - 1)):
        by_position = {}  # another model's draws do not belong beside this one's odds
    if chat.upcoming and chat.upcoming[:2] == (node, following + len(later)):
        by_position[len(tokens)] = chat.upcoming[2]
    position = min(start + index - (not stepper.active and node.reason == "eos"), len(tokens) - 1)
    screen.app.push_screen(InspectorScreen(chat.link, tokens, max(0, position), by_position))


add("inspect_here", "i", "Look inside the model at the cursor's token", inspector, stepping=True)


async def tour(screen: ChatScreen, sentence: str) -> None:
    link, place = screen.chat.link, Place(sentence, screen.chat.sampling.seeded())
    tokens, event = await link.ask(ReadContext(place)), await link.ask(Write(place, count=0))
    steps = {len(tokens): event.step} if isinstance(event, Upcoming) else {}
    screen.app.push_screen(InspectorScreen(link, tokens, len(tokens) - 1, steps, tour=True))


@key("w")
def context(screen: ChatScreen) -> None:
    """Show exactly what the model reads, with every token scored."""
    screen.app.push_screen(ContextScreen(screen.chat.link, screen.stepper.place(generated=False)))


@key("b")
async def branches(screen: ChatScreen) -> None:
    """Show the whole tree of branches."""
    screen.chat.stop()
    if node := await screen.app.push_screen_wait(
        BranchesScreen(screen.chat.conversation.root, screen.stepper)
    ):
        screen.stepper.show(node)
        screen.stepper.go_to(node)
    screen.stepper.settle()


@key("d")
def side_by_side(screen: ChatScreen) -> None:
    """Set this branch beside the one before it."""
    node, stepper = screen.stepper.node, screen.stepper
    if len(node.siblings) < 2:
        raise UsageError("This message has no other branch. b shows the whole tree.")
    pair = node.siblings[node.siblings.index(node) - 1], node
    screen.app.push_screen(Reader("Side by side", partial(parting_lines, pair, stepper)))


@key("c")
def compare(screen: ChatScreen) -> None:
    """Compare the next token's odds under two prompts."""
    place = screen.stepper.place(generated=False)
    prompt = place.prompt

    def varied(text: str) -> Place:
        return place._replace(
            prompt=text
            if isinstance(prompt, str)
            else [*prompt[:-1], prompt[-1]._replace(content=text, ids=())]
        )

    text, so_far = (
        prompt if isinstance(prompt, str) else prompt[-1].content,
        "".join(t.text for t in place.prefix),
    )
    screen.app.push_screen(CompareScreen(screen.chat.link, text, so_far, varied))
