"""The commands that work on finished results: `gc` and `export`."""
