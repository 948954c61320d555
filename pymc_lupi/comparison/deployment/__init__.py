"""The maps T, which take the privileged information out of an always-PI posterior."""
