"""A three-way merge of text that gives up rather than guess."""

from benthic.tools.files.line_diff import changes, split_lines


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Both sets of changes, if at least one untouched line lies between any two that differ."""
    if any(b"\0" in data for data in (base, ours, theirs)):
        return None
    # Latin-1 gives each byte back as it was, whatever the real encoding.
    old, *versions = (split_lines(data.decode("latin-1")) for data in (base, ours, theirs))
    edits = {
        (change.start, change.end, "".join(new[change.new_start : change.new_end]))
        for new in versions
        for change in changes(old, new)
    }
    pieces: list[str] = []
    position = 0
    for start, end, text in sorted(edits):
        if pieces and start <= position:
            return None
        pieces += [*old[position:start], text]
        position = end
    return "".join(pieces + old[position:]).encode("latin-1")
