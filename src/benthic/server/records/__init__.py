"""Run records: what each run did, how it ended, and what it cost."""
