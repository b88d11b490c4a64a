"""Finding a model's files and checking them, before any weights are loaded."""
