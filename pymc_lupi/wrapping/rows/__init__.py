"""A model's target row by row: its predictions, terms and losses."""
