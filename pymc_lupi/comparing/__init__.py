"""The steps of a comparison, from checking the pair to predicting with the deployed model."""
