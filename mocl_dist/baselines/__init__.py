"""Further baselines. Each uses only `mocl_dist.plugin`, so they also serve as examples of plugins."""
