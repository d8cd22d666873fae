"""The `Dataset` type and its metadata, validation, labels, scaling and geometric transforms."""
