"""Two printers of the same graphs: NumPy for small data, and cached Numba kernels for large."""
