"""Converts what earlier releases stored into today's forms, with one module for each stored format.

The reader of a format calls its module here, so no other code knows of an old form.
Stored files are never rewritten.
"""
