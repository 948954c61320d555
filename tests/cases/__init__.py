"""PyMC models whose answers are known without PyMC."""
