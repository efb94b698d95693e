"""`mda init --from-agent`: makes a project from a `dcode` agent."""
