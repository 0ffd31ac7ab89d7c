"""The `oddsift` command."""
