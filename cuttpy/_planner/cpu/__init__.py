"""Planning for the host."""
