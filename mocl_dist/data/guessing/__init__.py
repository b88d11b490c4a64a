"""What `init` guesses from data files: their tasks and splits, and their texts and answers."""
