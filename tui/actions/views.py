"""The actions that open a view of the conversation or the model."""

from functools import partial

from glasschat.engine.service.requests import Place, ReadContext
from glasschat.engine.steps import with_last_text
from glasschat.tui.actions.registry import HANDLERS, Invocation, handler
from glasschat.tui.screens.branches import BranchesScreen
from glasschat.tui.screens.compare import CompareScreen
from glasschat.tui.screens.context import ContextScreen
from glasschat.tui.screens.dialogs import Reader
from glasschat.tui.screens.help import help_lines
from glasschat.tui.screens.inspector.screen import InspectorScreen
from glasschat.tui.screens.page import Page
from glasschat.tui.screens.sampler import SamplerScreen
from glasschat.tui.screens.samples import SamplesScreen
from glasschat.tui.screens.side_by_side import SideBySide
from glasschat.tui.session.inspection import passage_at_cursor, passage_of
from glasschat.weights.common.errors import UsageError

HANDLERS.update(
    token_view=lambda use: use.session.set_display(as_tokens=not use.state.display.as_tokens),
    thoughts=lambda use: use.session.set_display(unfolded=not use.state.display.unfolded),
    panel=lambda use: use.session.set_display(panel=not use.state.display.panel),
)


@handler
async def show_help(use: Invocation) -> None:
    draw = partial(help_lines, use.state.keymap, use.state.stepping)
    await use.open(Reader("Keys and commands", draw))


@handler
async def sampling(use: Invocation) -> None:
    tuner = use.session.tuner
    if use.argument:
        await tuner.set_from_command(use.argument)
    else:
        await tuner.begin()
        await use.open(SamplerScreen(use.session), finally_=tuner.end)


@handler
async def inspector(use: Invocation) -> None:
    session = use.session
    passage = await passage_at_cursor(use.state, session.replies, session.navigator)
    await _inspect(use, InspectorScreen(use.state.engine, passage))


async def _inspect(use: Invocation, page: Page[tuple[str, ...]]) -> None:
    """It may close with parts that the chat is to go on without."""
    await use.open(page, lambda parts: use.session.model_editor.switch_off(*parts))


async def tour(use: Invocation) -> None:
    info = use.state.engine.ready()
    if info.kind != "decoder":
        raise UsageError(
            f"The tour is of a decoder, and {info.name} is an {info.kind}. "
            f"{use.state.keymap['inspector']} shows its attention."
        )
    passage = await passage_of(use.state, use.argument)
    await _inspect(use, InspectorScreen(use.state.engine, passage, tour=True))


@handler
async def samples(use: Invocation) -> None:
    brancher = use.session.samples
    origin = await brancher.origin(use.argument)
    page = SamplesScreen(use.state.engine, origin.place, origin.samples)
    await use.open(page, partial(brancher.adopt, origin))


HANDLERS.update(inspect_here=inspector, samples_here=samples)


@handler
async def context(use: Invocation) -> None:
    place = await use.session.navigator.place(generated=False)
    tokens = await use.state.engine.ask(ReadContext(place))
    await _inspect(use, ContextScreen(use.state.engine, place, tokens))


@handler
async def branches(use: Invocation) -> None:
    navigator = use.session.navigator
    await navigator.hold_still()
    await use.open(BranchesScreen(use.state), navigator.go_to)


@handler
async def side_by_side(use: Invocation) -> None:
    await use.session.navigator.hold_still()
    node = use.state.node
    if len(node.siblings) < 2:
        key = use.state.keymap["branches"]
        raise UsageError(f"This message has no other branch. {key} shows the whole tree.")
    pair = node.siblings[node.siblings.index(node) - 1], node
    await use.open(SideBySide(pair, use.state))


@handler
async def compare(use: Invocation) -> None:
    place = await use.session.navigator.place(generated=False)
    prompt = place.prompt

    def varied(text: str) -> Place:
        return place._replace(prompt=with_last_text(prompt, text))

    text = prompt if isinstance(prompt, str) else prompt[-1].content
    so_far = "".join(token.text for token in place.prefix)
    await use.open(CompareScreen(use.state.engine, text, so_far, varied))
