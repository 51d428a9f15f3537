"""A table as LaTeX that needs no package, and in which a user's text stays text."""

from numbers import Real

from rasp_anchor.report.findings import Table

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "→": r"$\rightarrow$",
        "\n": " ",
        "\r": " ",
        # These would be read as an option of the line break before them, or join into other signs.
        "[": "{[}",
        "*": "{*}",
        "`": r"\`{}",
    }
)


def escaped(text: str) -> str:
    return text.translate(_ESCAPES).replace("--", "-{}-{}")


def tabular(table: Table) -> str:
    alignments = ""
    for place in range(len(table.columns)):
        is_numeric = all(isinstance(row[place], Real | None) for row in table.rows)
        alignments += "r" if is_numeric else "l"
    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in [table.columns, *table.cells()])
    lines = [f"% {escaped(table.title)}", rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline"]
    return "\n".join([*lines, *rows, r"\hline", r"\end{tabular}", ""])
