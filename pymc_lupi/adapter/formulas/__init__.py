"""Bambi's models. Nothing here imports Bambi until it is handed one."""
