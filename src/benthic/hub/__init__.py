"""The Context Hub: its store, and its client."""
