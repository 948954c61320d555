"""Results in words.

Each kind of record is put into words once, as a `Summary`. The first screen, the whole text,
the notebook and the report are four ways to lay that out.
"""
