"""Results that show as a few lines of text, in a terminal and in a notebook."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterator


class Report(ABC):
    """Prints as a heading and labelled rows."""

    @abstractmethod
    def _heading(self) -> str: ...

    @abstractmethod
    def _rows(self) -> Iterator[tuple[str, str]]: ...

    def __repr__(self) -> str:
        rows = list(self._rows())
        width = max(len(label) for label, _ in rows) + 4
        lines = [
            textwrap.fill(
                text, 88, initial_indent=f"  {label}".ljust(width), subsequent_indent=" " * width
            )
            for label, text in rows
        ]
        return "\n".join([self._heading(), *lines])


def counted(number: int, noun: str) -> str:
    """As in "1 state" and "2 states"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
