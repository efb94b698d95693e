"""Choosing a model, and speaking to it: one file for each wire format."""
