"""Turns the filters and formulas that users write into recipes, which hold no name and no constant.

    syntax.py      text to a tree. Nothing is ever evaluated as Python
    variables.py   what is known of the columns that a tree names
    drafts.py      the recipe so far, with its secret constants
    numbers.py, factors.py, conditions.py    the three meanings that a tree can have
    formulas.py, designs.py                  a formula's terms, and their columns
    columns.py     all that, as an analysis asks for it

It runs on the submitter's client, and again on each owner's, who so knows that what they read is what runs.
"""
