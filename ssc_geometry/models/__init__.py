"""A user's model: how it is called, its state, and its checkpoint or NIR file."""
