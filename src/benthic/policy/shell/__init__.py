"""Judges a shell command against the rules that the user gave."""
