"""The numerical core: arrays in, arrays and a status out. It never raises, warns or prints.

Start at ``schedule`` for the stages, ``iterate`` for the loop and ``direction`` for one step.
``_runtime.arrays`` names the shapes; in comments, B is the number of tables in a chunk.
"""
