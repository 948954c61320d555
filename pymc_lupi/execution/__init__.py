"""Where tasks run, and what is kept of them."""
