"""The use cases that the command line, the hub and the Python API share. Internal."""
