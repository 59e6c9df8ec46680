"""The project as a whole: which files it has, their manifests, and the release archive."""
