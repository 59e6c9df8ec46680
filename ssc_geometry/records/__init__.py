"""Studies on disk: schemas, atomic writes, manifests and their checks."""
