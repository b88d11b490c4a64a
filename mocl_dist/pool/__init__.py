"""Ray: connecting, the broker and the workers."""
