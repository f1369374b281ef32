"""Runs the queued jobs.

queue.py takes them in turn. A job on shares goes to attempts.py, and from there to dealing.py or sdcd.py. A federated
job goes to federated.py, and from there to federated_job.py, which uses merging.py and scores.py.
"""
