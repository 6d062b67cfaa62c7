import io
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    plt.close("all")


@pytest.fixture
def written():
    """The words on a figure as it is really drawn; mathematics would come out in pieces."""

    def read(ax):
        image = io.BytesIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(image, format="svg")
        return [
            node.text for node in ElementTree.fromstring(image.getvalue()).iterfind(".//{*}text")
        ]

    return read
