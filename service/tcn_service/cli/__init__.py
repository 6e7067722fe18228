"""The `tcn` command."""
