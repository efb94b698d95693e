"""Files and commands in a sandbox on another machine."""
