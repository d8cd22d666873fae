"""The run directory: its record, checkpoints and log, and the real frames that trained it."""
