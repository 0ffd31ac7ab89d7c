"""Escapes user-supplied text for storage and display."""

import re

# Some spreadsheets start a new cell at a semicolon or a tab, even inside quotes.
_FORMULA_START = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[-=+@])""")


def escape_surrogates(name: object) -> str:
    """Return `name` as valid UTF-8 text, with surrogates backslash-escaped."""
    return str(name).encode(errors="backslashreplace").decode()


def escape_control_characters(text: str) -> str:
    """Backslash-escape unprintable characters, which could move a cursor or start a line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def escape_formulas(text: str) -> str:
    """Insert an apostrophe wherever a spreadsheet would evaluate `text` as a formula."""
    return _FORMULA_START.sub("'", text)
