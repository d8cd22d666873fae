"""Storm identity by id and by frame content, and the split into training and held-out storms."""
