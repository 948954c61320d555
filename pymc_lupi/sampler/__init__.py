"""Sequential Monte Carlo for the evidence, on arrays and callables."""
