import os

# Test workers share the cores, and BLAS threads that spin while they wait would slow them all.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
