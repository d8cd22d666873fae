"""Convert sampling requests to tables of conditions, and generate an image for each row."""
