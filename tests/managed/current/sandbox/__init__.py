from managed_deepagents import define_sandbox

sandbox = define_sandbox(idle_ttl_seconds=600)
