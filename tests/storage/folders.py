"""What a user sees in an output folder."""

import json


def visible(folder):
    """The content of every file, less the work in progress and the commands that were typed."""
    found = {}
    for top in folder.iterdir():
        if not top.name.startswith(".staging-"):
            for path in [top, *top.rglob("*")]:
                if path.is_file():
                    found[str(path.relative_to(folder))] = _content(path)
    return found


def _content(path):
    if path.name.endswith(("_status.json", "_analysis.json")):
        return json.loads(path.read_text()) | {"Command": None}
    return path.read_bytes()


def litter(folder):
    return [
        path
        for path in folder.rglob("*")
        if path.is_symlink() or path.name.startswith((".staging-", ".partial-"))
    ]
