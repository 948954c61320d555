"""From a file as someone saved it to the arrays that a model takes."""
