from managed_deepagents import define_identity

identity = define_identity(auth="backend")
