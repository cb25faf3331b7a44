"""The datastore's part in a top-k: it makes and holds the lists. The topk service coordinates."""
