"""Cells of the CSV files that users open in a spreadsheet."""

import re


def escape_formula(cell: str) -> str:
    """Prefix a cell that a spreadsheet would evaluate, such as the name `=1+1` or the scores `-1 -2`."""
    is_number = re.fullmatch(r"-[\d.]+(e[+-]\d+)?", cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) and not is_number else cell
