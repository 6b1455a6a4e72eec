"""The line at the top: model, precision, context and speed, or what is being waited for."""

from rich.text import Text

from glasschat.engine.options import ModelInfo
from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.layout import spread
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.session.engine import EngineConnection
from glasschat.tui.session.state import State
from glasschat.tui.text import meter, one_line, progress_label
from glasschat.weights.common.system.shell import with_slashes

ROOMY = 96  # columns


def _model(engine: EngineConnection, palette: Palette) -> Text:
    if info := engine.info:
        name = info.name
        facts = f" · {info.precision} · {info.backend}"
    else:
        options = engine.options
        named = options.server or options.model or options.adapter or options.model_or_default
        name = with_slashes(str(named)).rstrip("/").rpartition("/")[2]
        facts = "" if engine.loading else " · not loaded"
    return Text.assemble((one_line(name), BOLD), (one_line(facts), palette.muted))


def _context(node: Node, info: ModelInfo, width: int) -> str:
    label = "context " if width > ROOMY else ""
    if node.ids and node.vocabulary != info.vocabulary:  # the count is another model's
        return f"{label}? / {info.context:,}"
    gauge = meter(node.context_tokens / info.context, 8 if width > ROOMY else 5)
    about = "" if info.counts_tokens else "~"
    return f"{label}{gauge} {about}{node.context_tokens:,} / {info.context:,}"


def status_line(state: State, storage_status: str, width: int, palette: Palette) -> list[Text]:
    engine = state.engine
    info = engine.info
    left = _model(engine, palette)
    if info and info.edits:  # first, where no long name can push it off the line
        edited = Text(f" edited: {one_line(info.edits.label)}")
        edited.truncate(max(9, width // 3), overflow="ellipsis")
        left = Text.assemble((f"{edited.plain} ", palette.active), " ", left)
    if width > ROOMY:
        left = Text.assemble(("glasschat  ", palette.heading), left)
    if state.file:
        left.append(f" · {one_line(state.file.path.name)}", palette.muted)
    parts = [storage_status] if storage_status else []
    if engine.progress:
        parts.append(progress_label(engine.progress))
        return [spread(left, Text.assemble((" · ".join(parts), palette.accent)), width)]
    node = state.conversation.leaf
    while node.parent and not node.ids:
        node = node.parent
    if info and info.context:
        parts.append(_context(node, info, width))
    if info and info.kind == "encoder-decoder":
        parts.insert(0, "one message at a time")
    if info and node.dropped:
        parts.append("oldest dropped")
    if state.speed:
        parts.append(f"{state.speed:,.0f} tok/s")
    return [spread(left, Text.assemble((" · ".join(parts), palette.muted)), width)]
