"""sdcd, the papers' own protocol: securely distributed computation with divided data. It hides nothing from servers.

Each file holds one message table: a worker's column as a class with a method for each step, and Server 0's as another.
Arrays have a leading axis of servers, and two trailing ones, of particles and of data sets. With one server the
shares are the values, and each method is the conventional one.
"""
