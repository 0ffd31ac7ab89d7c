"""Escapes untrusted text, and formats values for output."""

from collections.abc import Iterable, Sequence

from oddsift.utils.text import escape_control_characters


def escape_for_terminal(text: str) -> str:
    """Return `text` without control characters, which could move the cursor or forge a line."""
    return text if text.isprintable() else repr(text)


def escape_message(message: str) -> str:
    """Escape the control characters of `message`, except newlines."""
    return "\n".join(map(escape_control_characters, message.split("\n")))


def print_json(value: object) -> None:
    import msgspec

    print(msgspec.json.encode(value).decode())


def format_percent(rate: float) -> str:
    return f"{100 * rate:.3g}%"


def format_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Left-align the first column and right-align the others. Never truncate or wrap a cell."""
    cells = [header, *rows]
    name_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ([name.ljust(name_width), *map(str.rjust, values, widths)] for name, *values in cells)
    return "\n".join([title, *("  ".join(line).rstrip() for line in lines), ""])
