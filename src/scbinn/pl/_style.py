import textwrap

TOWARDS, AGAINST, NEUTRAL = "#c8442f", "#2f6fb0", "#8a8a8a"


def literal(text: str) -> str:
    r"""Keep matplotlib from reading the user's text as mathematics.

    >>> print(literal("$5 & $6"))
    \$5 & \$6
    """
    return text.replace("$", r"\$")


def wrapped(text: str, width: int, max_lines: int) -> str:
    """Break a name into lines. One that is too long loses its middle, since related names differ at their ends."""
    lines = textwrap.wrap(text, width) or [""]
    if len(lines) > max_lines:
        ending = text[-(width - 2) :]
        lines[max_lines - 1 :] = ["… " + (ending.partition(" ")[2] or ending)]
    return literal("\n".join(lines))
