"""Training on the rows that pass a filter, without any server learning which they are or how many.

size.py            the secret number of rows, and the sums and settings that follow from it
standardising.py   scales the columns by the cohort's own means and deviations
gathering.py       moves the cohort's rows to the front, and fills a table with copies of them
limits.py          refuses a cohort that is too small
preparing.py       puts those together for an exact job
"""
