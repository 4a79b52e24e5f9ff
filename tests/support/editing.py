"""The changes that a user makes by hand."""

import json


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def edit_ps(repository, top=None, **settings):
    document = json.loads((repository / "ps.json").read_text())
    document["models"][-1] |= settings
    (repository / "ps.json").write_text(json.dumps(document | (top or {})))
