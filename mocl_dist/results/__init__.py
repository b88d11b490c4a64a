"""A sweep's results, as Arrow tables."""

from mocl_dist.results.variants import load_results

__all__ = ["load_results"]
