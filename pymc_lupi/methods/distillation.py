"""Generalized distillation. The student is linear, and predicts without its teacher."""

from pymc_lupi.methods.base import Builder, Tags

_TAGS = Tags(("number", "binary", "classes"))
METHOD = Builder("distillation", "The inputs of a teacher, which a linear student imitates", _TAGS)
