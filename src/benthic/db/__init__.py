"""Databases for the serving half: engines, transactions and migrations."""
