"""Lays out one stop: the route, where we are in the model, the words and the picture."""

from rich.text import Text

from glasschat.tui.drawing.canvas import PROSE_WIDTH, Canvas, selects
from glasschat.tui.drawing.layout import side_by_side
from glasschat.tui.drawing.walk.diagram import block_diagram, strip
from glasschat.tui.drawing.walk.journey import Journey
from glasschat.tui.drawing.walk.stops import STOPS

ROUTE_WIDTH = 25
NARROWEST_WITH_DOTS = 74
SHORTEST_WITH_DIAGRAM = 28


def _route(current: int, canvas: Canvas, *, named: bool) -> list[Text]:
    """A mark for each stop, which a click goes to."""
    marks = []
    for number, stop in enumerate(STOPS):
        if number == current:
            mark = Text.assemble(("◉", canvas.palette.heading))
        elif number < current:
            mark = Text.assemble(("●", canvas.palette.accent))
        else:
            mark = canvas.muted("○")
        mark.append(" ")
        if named:
            style = canvas.palette.heading if number == current else canvas.palette.muted
            mark.append(f"{number + 1:>2} {stop.name}", style)
        mark.stylize(selects(stop=number))
        marks.append(mark)
    return marks


def _page(journey: Journey, number: int, route: Text, canvas: Canvas) -> list[Text]:
    stop = STOPS[number]
    lesson = stop.lesson(journey)
    count = f"{number + 1} of {len(STOPS)}: "
    lines = [Text.assemble(route, canvas.muted(count), (stop.name, canvas.palette.heading))]
    shown = journey if lesson.layer is None else journey._replace(layer=lesson.layer)
    place = lesson.place or stop.place
    if place and canvas.height >= SHORTEST_WITH_DIAGRAM:
        lines += block_diagram(shown, place, canvas)
    elif place:
        lines.append(strip(shown, place, canvas))
    lines += [Text(), *canvas.prose(lesson.words), Text()]
    return lines + lesson.picture(canvas.without(lines))


def stop_lines(journey: Journey, number: int, canvas: Canvas) -> list[Text]:
    if canvas.width < ROUTE_WIDTH + 3 + PROSE_WIDTH or canvas.height < len(STOPS):
        dots = _route(number, canvas, named=False) if canvas.width >= NARROWEST_WITH_DOTS else []
        return _page(journey, number, Text.assemble(*dots), canvas)
    page = _page(journey, number, Text(), canvas.sized(width=canvas.width - ROUTE_WIDTH - 3))
    return side_by_side(_route(number, canvas, named=True), page, ROUTE_WIDTH)
