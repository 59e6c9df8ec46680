"""The paper's two networks, each with its model and its hand-written engine."""
