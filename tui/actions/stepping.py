"""The actions of step mode."""

from functools import partial

from glasschat.engine.service.requests import SearchVocabulary
from glasschat.tui.actions import chatting
from glasschat.tui.actions.registry import HANDLERS, Invocation, handler
from glasschat.tui.drawing.tokens import COLOURINGS
from glasschat.tui.screens.dialogs import Ask
from glasschat.tui.screens.vocabulary import VocabularyScreen
from glasschat.tui.session.state import END

TEMPERATURE_STEP = 0.1

HANDLERS.update(
    step_mode=lambda use: use.session.toggle_step_mode(),
    unsure_word=lambda use: use.session.navigator.move_to_unsure_word(),
    step=lambda use: use.session.stepper.advance(),
    undo=lambda use: use.session.stepper.undo(),
    resume=lambda use: use.session.sender.continue_reply(),
    play=lambda use: use.session.stepper.play(),
    slower=lambda use: use.session.stepper.change_rate(-1),
    faster=lambda use: use.session.stepper.change_rate(1),
    until_unsure=lambda use: use.session.stepper.run_until_unsure(),
    cooler=lambda use: use.session.tuner.change_temperature(-TEMPERATURE_STEP),
    warmer=lambda use: use.session.tuner.change_temperature(TEMPERATURE_STEP),
    candidate_above=lambda use: use.session.stepper.highlight(-1),
    pick=lambda use: use.session.stepper.pick_highlighted(),
    look_ahead=lambda use: use.session.stepper.look_ahead(),
    edit_here=chatting.edit,
    back=lambda use: use.session.navigator.move(-1),
    forward=lambda use: use.session.navigator.move(1),
    first_token=lambda use: use.session.navigator.move(-END),
    last_token=lambda use: use.session.navigator.move(END),
    earlier_message=lambda use: use.session.navigator.move_to_message(-1),
    later_message=lambda use: use.session.navigator.move_to_message(1),
    next_surprise=lambda use: use.session.navigator.move_to_surprise(1),
    last_surprise=lambda use: use.session.navigator.move_to_surprise(-1),
    previous_sibling=lambda use: use.session.navigator.flip(-1),
    next_sibling=lambda use: use.session.navigator.flip(1),
)


@handler
async def set_unsure(use: Invocation) -> None:
    question = Ask("Stop when the top probability is under", f"{use.state.unsure_below:g}")
    await use.open(question, use.session.stepper.set_unsure_below)


@handler
async def candidate_below(use: Invocation) -> None:
    if not await use.session.stepper.highlight(1):
        await vocabulary(use)


@handler
async def vocabulary(use: Invocation) -> None:
    place = await use.session.navigator.place()
    advice = f"Go back and press {use.state.keymap['type_text']} to type any text."
    search = partial(SearchVocabulary, place)
    page = VocabularyScreen(use.state.engine, search, "Pick any token", advice, sampled=True)
    await use.open(page, use.session.stepper.pick)


@handler
async def type_text(use: Invocation) -> None:
    await use.session.navigator.hold_still()
    use.session.navigator.generated_reply()
    hint = "Begin with a space for a new word; \\n is a new line"
    question = Ask("Continue with", placeholder=hint)
    await use.open(question, lambda text: use.session.stepper.pick(text.replace("\\n", "\n")))


@handler
def colouring(use: Invocation) -> None:
    use.session.set_display(colouring=(use.state.display.colouring + 1) % len(COLOURINGS))
