"""`vgpu check`: PyTorch workloads under real shares, on a real card. Internal."""
