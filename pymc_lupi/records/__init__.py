"""Frozen values: everything that a result knows, with no model attached."""
