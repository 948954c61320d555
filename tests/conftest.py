import os

# Most tests are of the mathematics, which is the same on the back end that needs no compiling.
os.environ.setdefault("PYMC_LUPI_BACKEND", "numpy")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
