"""A sweep from start to end, and the commands that look after its folder."""
