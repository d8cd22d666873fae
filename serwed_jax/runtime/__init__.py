"""Process-level services for every stage: outputs, records, progress bars, compilation and threads."""
