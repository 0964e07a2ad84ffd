"""Admission, placement and the burst switch: what `gpuhour vgpu control` runs."""
