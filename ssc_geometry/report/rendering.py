"""Fill the HTML templates. Every value is escaped, so a user's text stays text."""

import base64
import hashlib
from functools import cache
from typing import Any

import jinja2

from ssc_geometry.report.blocks import COLORS, OUTCOMES
from ssc_geometry.support.version import __version__


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ssc_geometry.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["png"] = lambda png: (
        "data:image/png;base64," + base64.b64encode(png).decode()
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    # The page's policy lets only the script with this hash run.
    script = environment.get_template("sorting.js").render()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(script=script, script_sha256=digest)
    environment.globals.update(version=__version__, colors=COLORS, outcomes=OUTCOMES)
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
