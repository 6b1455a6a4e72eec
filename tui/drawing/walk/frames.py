"""The lines that a box is drawn with. A heavy one is where we are."""

from typing import NamedTuple


class Frame(NamedTuple):
    corners: str
    across: str
    side: str
    outlet: str  # the right side, where a wire leaves

    def top(self, width: int) -> str:
        return self.corners[0] + self.across * width + self.corners[1]

    def bottom(self, width: int) -> str:
        return self.corners[2] + self.across * width + self.corners[3]


THIN = Frame("┌┐└┘", "─", "│", "├")
HEAVY = Frame("┏┓┗┛", "━", "┃", "┠")
