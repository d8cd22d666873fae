"""Convert a user's files into a dataset."""
