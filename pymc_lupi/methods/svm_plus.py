"""SVM+. Its class probabilities are the logistic function of its linear score."""

from pymc_lupi.methods.base import Builder, Tags

METHOD = Builder("svm_plus", "The slack of a linear SVM", Tags(("binary",)), synonyms=("svm+",))
