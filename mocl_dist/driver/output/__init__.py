"""The files that a sweep writes into its folder, and who may write them."""
