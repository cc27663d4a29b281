"""The report of a synthetic run whose class, domain and file names contain markup."""

from dataclasses import replace
from html.parser import HTMLParser
from io import StringIO

import numpy as np
import pandas as pd
import pytest

from halocline.config.schema import Params
from halocline.evaluation.summary import build_summary
from halocline.reporting.report import RunOutputs, render_report
from tests.evaluation.test_scores import A, B, C, make_box, make_detections
from tests.evaluation.test_summary import write_split_images

pytestmark = pytest.mark.integration

CLASSES = ["<script>alert(1)</script>", "=1+1", r"$\frac$ 鱼"]
UNTRAINED_CLASS = "<link>"
DOMAIN = '"><marquee>'
FILE_NAME = '" onerror="x <b>.png'
CURVES = {
    "losses": "step,loss,new\n1,2,-1\n2,1,\n",
    "discriminator": "step\n",
    "validation": "step,validation_map50\n2,50\n",
    "pseudo_labels": "step,a,b,c\n1,0,1,2\n",
}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = set()
        self.attributes = set()
        self.sources = []
        self.rows = []
        self.text = ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_data(self, data):
        self.text += data
        if self.lasttag in ("td", "th", "em") and self.rows and self.rows[-1]:
            self.rows[-1][-1] += data.strip()

    def handle_endtag(self, tag):
        self.lasttag = None


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """One of the two test images is in data.adapt, and one of the two validation images is a training image."""
    root = tmp_path_factory.mktemp("images")
    train = write_split_images(root, "bay", {"2.png": 2, "3.png": 3, "4.png": 4})
    val = write_split_images(root, "reef", {"5.png": 5, "6.png": 2}, [make_box(A), make_box(A, image=1)])
    boxes = [make_box(A), make_box(B, label=1), make_box(A, image=1, label=2), make_box(C, image=1, label=3)]
    test = write_split_images(root, DOMAIN, {FILE_NAME: 0, "1.png": 1}, boxes)
    test = replace(test, extra_classes=(UNTRAINED_CLASS,))
    detections = make_detections([(0, 0, 0.9, *A), (0, 0, 0.8, *B), (1, 2, 0.2, *A)])
    summary = build_summary(
        root,
        {"test": test, "val": val},
        {"test": detections, "val": make_detections([(1, 0, 0.9, *A)])},
        {"train": train.images, "adapt": test.images[:1]},
        CLASSES,
        "coco",
    )
    features = pd.concat([train.images.assign(role="train"), test.images.assign(role="test")], ignore_index=True)
    rng = np.random.default_rng(0)
    features = features.assign(vector=list(rng.random((5, 8))), attention=rng.random((5, 6, 9)).tolist())
    run = RunOutputs(
        params=Params(data={"test": [DOMAIN], "val": ["reef"], "adapt": [DOMAIN]}),
        model={
            "classes": CLASSES,
            "training": {"method": "meaa", "steps": 2, "precision": "fp32", "seed": 0},
            "detector": {"backbone": "net"},
            "calibration": {"score_threshold": 0.37, "threshold_source": "validation"},
        },
        metrics={"summary": summary, "stylize": {}, "domain_classifier": {}, "domain_labels": {}},
        curves={name: pd.read_csv(StringIO(text)) for name, text in CURVES.items()},
        train_images=train.images,
        test=test,
        detections=detections,
        features=features,
        soft_labels=np.empty((0, 0)),
        sheets=dict.fromkeys(("scg", "bases", "stylize"), b""),
    )
    return Page(render_report(root, run).html.decode())


def test_page_embeds_its_images_and_escapes_names(page):
    assert page.tags.isdisjoint({"script", "marquee", "link"})
    assert "onerror" not in page.attributes
    assert all(name in page.text for name in [*CLASSES, UNTRAINED_CLASS, DOMAIN, FILE_NAME])
    # Two false negatives and a false positive; precision, count bias, curves, pseudo-labels, t-SNE, two attentions.
    media_types = sorted(source.split(";")[0] for source in page.sources)
    assert media_types == ["data:image/jpeg"] * 3 + ["data:image/png"] * 7


def test_page_states_counts_and_confusions(page):
    assert [DOMAIN, CLASSES[0], "1", "2", "0.50", "+0.50", "+100%", "50%", "100%"] in page.rows
    assert [CLASSES[1], "1", "0", "0", "0", "0"] in page.rows
    assert f"{CLASSES[1]}, detected as {CLASSES[0]}" in page.text
    assert f"{UNTRAINED_CLASS}, not detected" in page.text


def test_page_states_leaks_and_untrained_classes_beside_the_scores(page):
    assert "0.37, which has the lowest count error on reef without its 1 duplicates of training images" in page.text
    assert "mAP50 is COCO's 101-point AP over every detection" in page.text
    # Under the heading, the precision chart, Counting and Confusion.
    assert page.text.count("1 of 2 images are also in data.adapt") == 4
    assert [DOMAIN, "test", "50.0", "50.0", "50.0", "50.0", "50.0", "1 of 2", "50.0"] in page.rows
    assert ["reef", "validation", "50.5", "50.5", "50.5", "54.5", "50.0", "1 of 2", "0.0"] in page.rows
    assert [f"{UNTRAINED_CLASS} (no training labels)", "no boxes", "0.0"] in page.rows
