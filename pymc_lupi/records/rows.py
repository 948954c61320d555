"""The rows that learners are fitted on and scored on."""

import numpy as np

type Arrays = dict[str, np.ndarray]
