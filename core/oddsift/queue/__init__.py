"""The Redis job queue: keys, Lua scripts and stored formats. Nothing here imports torch."""
