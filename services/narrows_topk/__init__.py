"""The topk service: coordinates a distributed top-k. See docs/topk.md."""
