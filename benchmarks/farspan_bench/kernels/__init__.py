"""Checks and times the attention kernels. All but `report` need only torch and Triton."""
