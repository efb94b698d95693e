"""One thin adapter for each kind of sandbox. Each imports its SDK, so load it only when chosen."""
