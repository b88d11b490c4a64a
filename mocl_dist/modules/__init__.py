"""The kinds of module. These files import PyTorch only when they run, as planning needs none."""
