"""Escape users' text for the formats that would read it as instructions.

tabulate lays out the tables, but it escapes no Markdown and only some of LaTeX's special characters.
"""

import re

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # at the start of a row these would belong to the \\ before it
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "–": "--",
    "\n": " ",
    "\r": " ",
}


def csv_cell(text: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if re.match(r"[=@\t\r]|[+-](?!\d+(\.\d+)?$)", text) else text


def latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in text)


def markdown(text: str) -> str:
    """Escape for one table cell. An underscore inside a word, as in `dem_vit`, needs no escape."""
    one_line = re.sub(r"[\r\n]", " ", text)
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line)
