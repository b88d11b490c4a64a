"""What a sweep has left to do and how long that will take, for `--dry-run` and `check`."""
