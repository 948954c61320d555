"""The maps T, which take the privileged information out of the oracle's posterior."""
