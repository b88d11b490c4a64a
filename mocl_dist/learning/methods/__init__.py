"""MoCL and the methods that its paper compares. They import PyTorch late, to keep planning quick."""
