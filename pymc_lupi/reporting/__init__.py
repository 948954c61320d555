"""Results in words.

Each kind of record is put into words once, as a `Summary`. The terminal, the notebook and the
report are three ways to lay that out.
"""
