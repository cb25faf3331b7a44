"""What the datastore publishes on the site's bus."""
