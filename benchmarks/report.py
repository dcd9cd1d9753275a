"""Printing results as Markdown, and drawing the chart."""

import sys
from html import escape


def note(text):
    print(text, file=sys.stderr, flush=True)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), end="\n\n", flush=True)


def target(name, found, wanted, *, at_most=False, unit="x"):
    """A row that compares a figure with its target."""
    met = found <= wanted if at_most else found >= wanted
    return [
        name,
        f"{found:.2f}{unit}",
        f"{'at most' if at_most else 'at least'} {wanted}{unit}",
        "met" if met else "missed",
    ]


def targets(rows):
    table(["Measure", "Found", "Target", ""], rows)


def chart(rates, highlight):
    """Bars of records a second, as SVG."""
    left, width, step = 270, 400, 26
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{step * len(rates) + 50}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="22" font-weight="bold">Thousand records a second, on two shared cores</text>',
    ]
    for row, (title, rate) in enumerate(sorted(rates.items(), key=lambda item: -item[1])):
        top, length = 38 + row * step, width * rate / max(rates.values())
        colour = "#1565c0" if title.startswith(f"{highlight},") else "#b0bec5"
        parts += [
            f'<text x="{left - 8}" y="{top + 14}" text-anchor="end">{escape(title)}</text>',
            f'<rect x="{left}" y="{top}" width="{length:.0f}" height="19" fill="{colour}"/>',
            f'<text x="{left + length + 6:.0f}" y="{top + 14}">{rate / 1000:.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
