"""A bar chart as SVG: a panel for each workload, with its own scale."""

COLOURS = {"Sluice": "#1565c0", "Sluice int8": "#64b5f6"}
PEER_COLOUR = "#9e9e9e"
COLUMNS = 2
PANEL_WIDTH = 380
LABEL_WIDTH = 90
LONGEST_BAR = 230
LINE = 22


def panel(workload, figures):
    yield f'<text y="{LINE}" font-weight="bold">{workload}, tokens a second</text>'
    for line, (name, figure) in enumerate(figures.items(), start=2):
        y = line * LINE
        width = LONGEST_BAR * figure / max(figures.values())
        colour = COLOURS.get(name, PEER_COLOUR)
        yield f'<text y="{y}">{name}</text>'
        yield f'<rect x="{LABEL_WIDTH}" y="{y - 13}" width="{width:.0f}" height="16" fill="{colour}"/>'
        yield f'<text x="{LABEL_WIDTH + width + 6:.0f}" y="{y}">{figure:,.0f}</text>'


def write_chart(path, table):
    """`table` has each workload's figures by server."""
    panel_height = (max(map(len, table.values())) + 2) * LINE
    width = COLUMNS * PANEL_WIDTH + LINE
    height = -(-len(table) // COLUMNS) * panel_height
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for number, (workload, figures) in enumerate(table.items()):
        row, column = divmod(number, COLUMNS)
        lines.append(f'<g transform="translate({LINE + column * PANEL_WIDTH} {row * panel_height})">')
        lines.extend(panel(workload, figures))
        lines.append("</g>")
    path.write_text("\n".join([*lines, "</svg>\n"]))
