"""A network as data: its nodes, the capture that finds them, and what they compute exactly."""
