"""Runs commands in an OS sandbox: bubblewrap on Linux, Seatbelt on macOS."""
