"""Reads tasks from files or the hub into Arrow tables, checks them, and splits and tokenizes them."""
