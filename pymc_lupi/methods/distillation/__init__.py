"""Generalized distillation. The student is linear, and predicts without its teacher."""

from pymc_lupi.methods.base import Builder, Tags


class Distillation(Builder):
    """It predicts by a linear score, which is the default."""


_TAGS = Tags(("number", "binary", "classes"))
METHOD = Distillation(
    "distillation", "The inputs of a teacher, which a linear student imitates", _TAGS
)
