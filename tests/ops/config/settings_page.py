"""Writes the reference tables of docs/settings.md from the types: `python -m tests.ops.config.settings_page`."""

import json
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from msgspec import NODEFAULT

from freshrecall.ops.config.setting_keys import all_keys
from freshrecall.ops.config.settings import Settings

PAGE = Path(__file__).parents[3] / "docs" / "settings.md"
MARK = "<!-- The rest is written by `python -m tests.ops.config.settings_page`. -->\n"


def row(name, field):
    default = field.default_factory() if field.default is NODEFAULT else field.default
    default = int(default) if isinstance(default, float) and default.is_integer() else default
    meaning = next(meta.description for meta in field.type.__metadata__ if meta.description)
    return f"| `{name}` | {'unset' if default is None else f'`{json.dumps(default)}`'} | {meaning} |"


def page():
    lines, sections = [], defaultdict(list)  # sections with the same rows share a table
    for section, keys in groupby(all_keys(Settings), lambda pair: ".".join(pair[0][:-1])):
        sections[tuple(row(key[-1], field) for key, field in keys)].append(f"`[{section}]`")
    for rows, names in sections.items():
        lines += ["", f"### {', '.join(names)}", "", "| Key | Default | Meaning |", "|---|---|---|", *rows]
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
