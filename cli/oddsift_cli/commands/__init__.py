"""The subcommands. Each imports its dependencies lazily, so that light ones start fast."""
