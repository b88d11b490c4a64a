"""Tables to HTML, Markdown, LaTeX, CSV and the terminal. `document` says what a report holds."""
