"""Commands that combine the lower layers: `augment`, `demo` and `info`."""
