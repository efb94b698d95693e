"""Every fixed limit of the server. docs/serve/server.md lists them."""

BODY_BYTES = 25 * 1024 * 1024
PAGE_ITEMS = 1000
BATCH_RUNS = 100
RUNNING_RUNS = 100
WAITING_RUNS = 10_000
UNFINISHED_RUNS_PER_THREAD = 100
CRONS = 10_000
GUEST_DELAY_SECONDS = 60
FILTER_BYTES = 64 * 1024

# A run that was under way at this many crashes is taken to be their cause.
CRASHES_PER_RUN = 5

# A replica on PostgreSQL that gives no sign of life for this long has its runs taken over.
REPLICA_SILENT_SECONDS = 10
CLOCK_SKEW_SECONDS = 5

EVENTS_KEPT_SECONDS = 3600
# Long enough for a client that lost its connection to come back for the outcome.
STATELESS_RUN_KEPT_SECONDS = 300
