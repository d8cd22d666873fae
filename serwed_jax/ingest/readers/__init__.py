"""One reader per source format; `registry` selects among them."""
