"""Where the files that ship with the code are."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

# A wheel carries `paper/`, `manifests/` and `records/published/` in `_capsule`; in a checkout or
# a release archive they lie beside the package.
ROOT = _PACKAGE / "_capsule" if (_PACKAGE / "_capsule").is_dir() else _PACKAGE.parent
BUNDLED = _PACKAGE / "bundled"
BUNDLED_MODEL = BUNDLED / "spikescr_13_words.pt"
BUNDLED_DATA = BUNDLED / "speech_valid.h5.gz"
BUNDLED_STUDY = ROOT / "records" / "bundled"
