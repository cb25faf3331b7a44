"""What a site runs on. Each need has one interface, an embedded side and a scaled-out side."""
