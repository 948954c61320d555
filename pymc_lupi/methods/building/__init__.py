"""What the ready-made PyMC models share: checked rows, terms, first stages and deployment maps.

A method's file holds its predictor too, and predicting from a saved run must not import PyMC. So
here and in those files, PyMC and PyTensor are imported inside the functions that build models.
"""
