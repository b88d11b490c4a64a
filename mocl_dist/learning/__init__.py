"""Methods, routers, metrics and the one training loop."""
