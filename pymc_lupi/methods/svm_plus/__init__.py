"""SVM+. Its class probabilities are the logistic function of its linear score."""

from pymc_lupi.methods.base import Builder, Tags


class SvmPlus(Builder):
    """It predicts by a linear score, which is the default."""


METHOD = SvmPlus("svm_plus", "The slack of a linear SVM", Tags(("binary",)), synonyms=("svm+",))
