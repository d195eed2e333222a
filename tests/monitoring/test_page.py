import numpy as np
import pytest
from browser import Browser
from monitored import ALICE, AWKWARD_NAMES, legible


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as made:
        yield made


def test_names_stay_text_and_the_page_needs_nothing_else(daemon, browser):
    for name in AWKWARD_NAMES:
        daemon.write(name, public=True)
    url = f"http://127.0.0.1:{daemon.port}/"
    browser.open(url, 1200)
    assert sorted(browser.texts("#datasets td:first-child")) == sorted(map(legible, AWKWARD_NAMES))
    assert browser.texts("script, img") == []
    assert browser.evaluate("document.title") == "tensorstash"
    assert browser.evaluate("getComputedStyle(document.querySelector('.cards')).display") == "grid"
    assert browser.seen("Log.entryAdded") == []
    assert {sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")} - {"data:,"} == {url}
    injected = "document.body.append(Object.assign(document.createElement('script'), {text: 'document.title = 1'}))"
    assert browser.evaluate(f"{injected}, document.title") == "tensorstash"


def test_a_user_signs_in_and_sees_their_figures_at_any_width(daemon, browser):
    daemon.write("w" * 200, [np.zeros(10**6, np.uint8)] * 3, owner=ALICE)
    for number in range(104):
        daemon.write(f"small {number}", owner=ALICE)
    site = f"127.0.0.1:{daemon.port}"
    browser.open(f"http://{site}/", 1200)
    assert browser.texts("#datasets td") == []
    browser.open(f"http://:{daemon.token(ALICE)}@{site}/login", 1200)
    for width in (1200, 360):
        browser.open(f"http://{site}/", width)
        assert browser.evaluate("document.documentElement.scrollWidth") <= width
        assert f"Signed in as {ALICE}" in browser.texts("nav")[0]
    info = daemon.stash.info("w" * 200, owner=ALICE)
    cells = browser.texts("#datasets tr:nth-child(2) td")
    assert cells[:5] == ["w" * 200, str(ALICE), "kept", "3", "3 MB"]
    assert cells[-1] == f"{info['raw_bytes'] / info['disk_bytes']:.2f}\N{MULTIPLICATION SIGN}"
    assert browser.texts("#datasets .note")[-1] == "And 5 more."
    assert "of a quota of 1 GB" in browser.texts("#space")[0]
