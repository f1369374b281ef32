"""The steps in the life of a job, a consent, an item and a user.

Each step changes several stores, and is needed from several places: handlers, running jobs, the sweeper and the
recovery after a restore. Unless a method opens a transaction itself, its caller holds one.
"""
