"""The ways of using a table's privileged columns."""
