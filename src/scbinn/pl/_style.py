import textwrap

TOWARDS, AGAINST, NEUTRAL = "#c8442f", "#2f6fb0", "#8a8a8a"


def literal(text: str) -> str:
    r"""Keep matplotlib from reading the user's text as mathematics.

    >>> print(literal("$5 & $6"))
    \$5 & \$6
    """
    return text.replace("$", r"\$")


def contribution(params: dict, separator: str) -> str:
    """Say what an attribution's scores are."""
    return literal(f"Mean contribution to {params['quantity']}{separator}in {params['n_cases']:,} {params['cases']}")


def wrapped(text: str, width: int, max_lines: int) -> str:
    """Break a name into lines. One that is too long loses its middle, since related names differ at their ends."""
    # A space after each underscore lets names such as MSigDB's break there.
    lines = [line.replace("_ ", "_") for line in textwrap.wrap(text.replace("_", "_ "), width)] or [""]
    if len(lines) > max_lines:
        n_last = (width - 2) // (2 if max_lines == 1 else 1)
        ending = "… " + (text[-n_last:].partition(" ")[2] or text[-n_last:])
        lines[max_lines - 1 :] = [text[:n_last] + ending if max_lines == 1 else ending]
    return literal("\n".join(lines))
