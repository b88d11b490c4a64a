"""The steps of a sweep: preparing its data, running its search and final runs, and showing progress."""
