"""Outside text made safe to show, and numbers made short."""

import math
import time
from functools import lru_cache

from glasschat.engine.steps import ToolCall
from glasschat.weights.common.progress import Progress

TAB = 4  # columns
ROLE_NAMES = {"user": "You", "assistant": "Assistant", "system": "System", "tool": "Tool"}
SURPRISE_LIMITS = (0.5, 0.2, 0.05)

_BIDI_CONTROLS = (*range(0x202A, 0x202F), *range(0x2066, 0x206A))
_VISIBLE = {code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\n\t"}
_VISIBLE |= {0x7F: "␡"} | {code: f"\\x{code:02x}" for code in range(0x80, 0xA0)}
_VISIBLE |= {
    code: f"\\u{code:04x}" for code in (*_BIDI_CONTROLS, 0x2028, 0x2029, *range(0xD800, 0xE000))
}
_SAME_WIDTH = {code: shown if len(shown) == 1 else "\ufffd" for code, shown in _VISIBLE.items()}
_BLANKS = str.maketrans({" ": "·", "\n": "↵", "\t": "⇥"})


def safe(text: str) -> str:
    """Control characters become pictures of themselves, so that a terminal never obeys them."""
    return text.translate(_VISIBLE)


def same_width_safe(text: str) -> str:
    """For an editor, where one character must stay one character."""
    return text.translate(_SAME_WIDTH)


def speaker(role: str, name: str) -> str:
    return f"{ROLE_NAMES[role]}: {one_line(name)}" if name else ROLE_NAMES[role]


def call_label(call: ToolCall) -> str:
    return f"→ {call.name}({call.arguments})"


def one_line(text: str, limit: int = 400) -> str:
    return safe(text[:limit]).replace("\n", "↵").replace("\t", " ")


@lru_cache(maxsize=4096)
def token_label(piece: bytes) -> str:
    """Spaces, newlines, invisible characters and parts of characters, all made visible."""
    text = safe(piece.decode(errors="backslashreplace")).translate(_BLANKS)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text) or "∅"


def quoted_token(piece: bytes) -> str:
    """For a token that stands in a sentence."""
    return f"“{token_label(piece)}”"


def percent(probability: float) -> str:
    """Never rounds the possible to 0% or the uncertain to 100%."""
    if math.isnan(probability):
        return "?"
    if 0 < probability < 0.0005:
        return "<0.1%"
    if 0.9995 <= probability < 1:
        return ">99.9%"
    return f"{probability:.0%}" if probability in (0, 1) else f"{probability:.1%}"


def surprise_level(logprob: float) -> int:
    return sum(math.exp(logprob) < limit for limit in SURPRISE_LIMITS)


def size_label(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e6:.0f} MB" if count >= 1e7 else f"{count / 1e6:.1f} MB"


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def meter(share: float, width: int) -> str:
    least = 1 if share > 0 else 0
    filled = min(width, max(round(share * width), least))
    return "▰" * filled + "▱" * (width - filled)


def progress_label(progress: Progress) -> str:
    task, done, total, unit = progress
    if not total:
        return f"{one_line(task)}…"
    amounts = {
        "bytes": f"{size_label(done)} of {size_label(total)}",
        "tokens": f"{done:,} of {total:,} tokens",
        "parts": f"{done / total:.0%}",
    }
    return f"{one_line(task)} {meter(done / total, 16)} {amounts[unit]}"


def when_label(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))
