"""A request becomes a study, and a study is opened again."""
