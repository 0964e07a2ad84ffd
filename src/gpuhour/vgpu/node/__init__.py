"""What runs on each node beside the turn daemon: the device plugin and its figures."""
