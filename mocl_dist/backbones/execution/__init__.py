"""Running a network on a device: engines, CUDA graphs, gradients and the memory ladder."""
