"""From a TOML file and command-line flags to fully resolved experiments."""
