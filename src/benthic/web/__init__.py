"""What the agent server, the host and managed agents share of HTTP."""
