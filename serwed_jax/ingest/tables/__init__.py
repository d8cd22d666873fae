"""Label tables: parsing, column aliases, and the join of rows to frames."""
