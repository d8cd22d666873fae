"""Readers and writers of dataset and image file formats."""
