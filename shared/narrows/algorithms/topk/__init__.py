"""Distributed top-k. docs/topk.md compares the algorithms.

A node has a list of rows: one or more key columns, and then a score. A key's total is the sum of
its scores at all nodes. `node.RankedList` answers for one list, and `run.Run` coordinates.
"""
