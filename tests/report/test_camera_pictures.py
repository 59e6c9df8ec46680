"""A camera's source is shown as its image, beside a timeline."""

import numpy as np
from matplotlib.colors import to_rgb
from PIL import Image

import ssc_geometry
from ssc_geometry.report import maps
from ssc_geometry.report.blocks import COLORS


def test_the_adverse_pixel_and_its_time_are_drawn(tmp_path):
    frames = np.zeros((5, 2, 3, 4), int)
    frames[3, 1, 0, 2] = frames[1, 0, 2, 0] = 1

    def watches_one_pixel(x):
        seen = x[:, :, 14].sum(1, keepdim=True)
        return (seen - 0.5) * x.new_tensor([1, -1])

    options = {"neighborhood": "pixel", "engine": "general", "stages": ["census", "report"]}
    study = ssc_geometry.audit(watches_one_pixel, [frames], [0], tmp_path, quiet=True, **options)
    (drawn,) = maps.source_maps(study, [0])
    centres = np.array(drawn.image.convert("RGB"))[1::4, 1::4] / 255
    adverse = np.isclose(centres, to_rgb(COLORS["adverse"])).all(2)
    assert np.argwhere(adverse).tolist() == [[0, 2]]
    assert (drawn.witness.x, drawn.witness.y) == (2.5 / 4, 1 - 0.5 / 3)
    assert drawn.timeline.bars == [(3, 0, 3, "adverse")]
    assert "x 2, y 0, polarity 1" in drawn.witness_words
    assert 'class="timeline"' in (tmp_path / "report.html").read_text()
    maps.save_map(study, 0, tmp_path / "map.png")
    with Image.open(tmp_path / "map.png") as saved:
        assert np.isclose(np.array(saved)[..., :3] / 255, to_rgb(COLORS["adverse"])).all(2).any()
