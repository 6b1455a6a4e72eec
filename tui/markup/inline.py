"""The markup inside a line: code spans, formulas, links and emphasis."""

import re
from typing import Literal, NamedTuple

type SpanKind = Literal["code", "formula", "address", "link", "bold", "italic", "struck"]


class Span(NamedTuple):
    kind: SpanKind
    start: int
    stop: int
    signs: int = 0  # how many characters at each end are only markup


# Nothing inside one of these is markup. The limits keep a search for an absent end short.
_LITERAL = re.compile(
    r"""
    (?P<code> (?<![A-Za-z0-9\\`=])
        (?: `(?![ ]) [^`]{1,400} (?<![ ]) (?!(?<==)`\w) `
        | (?P<ticks>`{2,8}+) .{1,400}? (?<!`)(?P=ticks)(?![A-Za-z]) ) (?!`) )
    | (?P<formula> \$\$.{1,400}?\$\$ | \$(?![ ])[^$`]{1,400}(?<![ ])\$(?!\d)
        | \\\(.{1,400}?\\\) | \\\[.{1,400}?\\\] )
    | (?P<address> https?://[^ `|<>]*[\w/] )
    """,
    re.VERBOSE,
)
_LINK = re.compile(r"(?<=\[)[^\[\]]+(?=\]\(https?://)")
_STRUCK = re.compile(r"(?<![\w~])~~(?![ ])[^~]+(?<![ ])~~(?![\w~])")

# Stands in for stars that are already paired. Drawn text holds no control character of its own.
_PAIRED = "\0"
# Scripts that put no space around an emphasised word.
UNSPACED = r"\u0e00-\u0e7f\u2e80-\ud7af\uf900-\ufaff"
_BEFORE = r" \0(\[\"'“‘«—–~（「『，。、：；！？"
_AFTER = r" \0)\]\"'”’»—–~.,:;!?…）」』（，。、：；！？\-"
_NOT_IN_A_CALL = r"(?<!\w[(\[])"
_BOLD = re.compile(
    rf"""
    (?: (?<![^{_BEFORE}{UNSPACED}/-]) | (?<=^\*) | (?<=[{_BEFORE}]\*) ) {_NOT_IN_A_CALL}
    \*\* (?![ */,;)]) (?: [^*] | \*(?!\*) )+ (?: \*(?=\*\*) )? (?<![ \\/(]) \*\*
    (?: (?![^{_AFTER}{UNSPACED}/<*]) | (?<=[:：]\*\*) )
    """,
    re.VERBOSE,
)
# One star is also a product, a pointer and a wildcard, so it must stand around plain words.
_ITALIC = re.compile(
    rf"""
    (?<![^{_BEFORE}]) {_NOT_IN_A_CALL} (?! \* (?:\w|\([^*()]*\)) \* [ ] (?:\d|\w\b|\() )
    (?! (?<=["']) \*[^* ]+\* ["'] )  # a pattern in a shell's quotes
    \* (?=[\0("'“‘]*[^\W\d_]) (?: [^*=_\\<>{{}}\[\]()+^|] | \([^*()]*\) )+
    (?<![ /]) (?<![ ]int) (?<![ ]char) (?<![ ]void) (?<![ ]float) (?<![ ]double) \*
    (?![^{_AFTER}]) (?![.-]\w*\d) (?!\.\w)
    """,
    re.VERBOSE,
)


def literal_spans(text: str) -> list[Span]:
    spans = []
    for match in _LITERAL.finditer(text):
        if match["code"]:
            spans.append(Span("code", *match.span(), len(match["ticks"] or "`")))
        else:
            spans.append(Span("formula" if match["formula"] else "address", *match.span()))
    return spans


def masked(text: str, spans: list[Span]) -> str:
    """The text at the same length, with a plain word in the place of each span."""
    characters = list(text)
    for span in spans:
        characters[span.start : span.stop] = "x" * (span.stop - span.start)
    return "".join(characters)


def find_spans(text: str) -> list[Span]:
    spans = literal_spans(text)
    rest = masked(text, spans)
    spans += [Span("link", *match.span()) for match in _LINK.finditer(text)]
    # Its signs stay: not every terminal strikes text out, and the meaning would then turn round.
    spans += [Span("struck", *match.span()) for match in _STRUCK.finditer(rest)]
    spans += [Span("bold", *match.span(), 2) for match in _BOLD.finditer(rest)]
    rest = _BOLD.sub(lambda match: _PAIRED * 2 + match[0][2:-2] + _PAIRED * 2, rest)
    return spans + [Span("italic", *match.span(), 1) for match in _ITALIC.finditer(rest)]
