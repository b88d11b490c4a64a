"""`python -m mocl_dist.sweep ...` is `mocl-dist sweep ...`."""

from mocl_dist.cli import sweep_main

if __name__ == "__main__":
    sweep_main()
