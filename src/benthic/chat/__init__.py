"""`mda chat`: the terminal's front ends, on a thread that a server runs. It alone uses both halves."""
