"""Draws to and from the traces of ArviZ and PyMC."""
