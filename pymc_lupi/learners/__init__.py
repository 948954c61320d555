"""What fits one side of a pair, and the translation of a pair into two of those."""
