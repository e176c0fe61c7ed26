"""Measurements, kept as one JSON file a table, and shown as Markdown."""

import json
import re
from statistics import median


class Results:
    """A table is rows of named cells, and a cell holds every repeat. A new cell replaces its earlier run."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.touched = {}

    def table(self, name):
        path = self.folder / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def add(self, name, row, cells, quiet=False):
        """Each cell is a number, a text, or a list of repeats."""
        table = self.table(name)
        table.setdefault(row, {}).update(cells)
        (self.folder / f"{name}.json").write_text(json.dumps(table, indent=1))
        self.touched[name] = True
        if not quiet:
            print(
                f"  {name} | {row} | " + ", ".join(f"{key}: {shown(cell)}" for key, cell in cells.items()), flush=True
            )

    def markdown(self, name):
        table = self.table(name)
        if not table:
            return "Not measured."
        columns = list({column: None for cells in table.values() for column in cells})
        rows = [[row, *(shown(cells.get(column, "")) for column in columns)] for row, cells in table.items()]
        lines = [["", *columns], ["---"] * (len(columns) + 1), *rows]
        return "\n".join("| " + " | ".join(line) + " |" for line in lines)

    def fill(self, page):
        """Rewrites each `<!-- table NAME -->` block of a Markdown file, if that table has been measured."""

        def block(match):
            return f"{match[1]}{self.markdown(match[2])}\n{match[3]}" if self.table(match[2]) else match[0]

        page.write_text(re.sub(r"(<!-- table (\w+) -->\n).*?(<!-- end -->)", block, page.read_text(), flags=re.S))


def shown(cell):
    """A median, to three significant figures."""
    if isinstance(cell, str):
        return cell
    number = float(f"{median(cell) if isinstance(cell, list) else cell:.3g}")
    return f"{number:,.0f}" if number >= 100 else f"{number:g}"
