"""The coordinator, which the papers call Server 0. It checks rights, runs jobs and deals correlated randomness.

service.py     builds the parts below, and takes each request to the one that serves it
handlers/      answer users' requests
running/       runs queued jobs
sweeping.py    deletes what has expired
orders/        checks signed orders, and delivers them to the other servers
lifecycle/     the steps in the life of a job, an item, a consent and a user, each of which spans several stores
stores/        all the SQL
rights.py      who may do what
"""
