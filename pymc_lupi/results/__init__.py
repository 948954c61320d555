"""Records, which are frozen values with all that a result knows, and their files."""
