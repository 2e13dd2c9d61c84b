"""The command line: one thin module per command, and all terminal output."""
