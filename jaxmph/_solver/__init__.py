"""The numerical core: arrays in, arrays and a status out. It never raises, warns or prints.

Inside a chunk every array has its tables on the last axis, so that each arithmetic operation
runs across many tables at once: cells are ``(c, B)`` and a Jacobian is ``(q, c, B)``.
"""
