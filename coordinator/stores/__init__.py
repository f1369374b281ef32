"""All of the coordinator's SQL.

Each store owns some tables, and it alone writes to them. It may read another store's tables in a join. Callers pass
plain values in and get typed records out.

Users read some stored text again much later: log entries, inbox entries and jobs' notes. It is stored as plain text,
so any option or action in it is worded for the command line.
"""
