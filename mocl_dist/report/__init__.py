"""Renders a sweep's results as HTML, Markdown, LaTeX, CSV and terminal output.

Start with `document`, which lists what a report holds.
"""
