"""What runs in a worker. Only these modules import PyTorch, and the check itself never imports them."""
