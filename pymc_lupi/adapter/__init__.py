"""The only code that knows PyMC's and PyTensor's internals."""
