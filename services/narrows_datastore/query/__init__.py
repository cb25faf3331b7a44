"""A query across sites: the asker, the child that answers it, and the calls between them."""
