"""The paper's printed values, each derived again from a study and compared with the print.

A derivation is a function that yields ids with their values, as fractions where the paper prints
percent. It is given the findings and `paper/setting.json`, never a printed value.
"""
