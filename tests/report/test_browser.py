import shutil

import pytest

from bids_painpredict.report.participant import write_participant_report

pytestmark = pytest.mark.browser

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Install Chromium, and put it on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.mark.parametrize("level", ["participant", "group"])
def test_a_page_opens_alone_with_no_error_or_request(
    browser, continuous, main_report, tmp_path, level
):
    path = main_report.path
    if level == "participant":
        path = write_participant_report(continuous[1], "sub-01")
    address = shutil.copy(path, tmp_path / "alone.html").as_uri()
    page = browser.new_page(viewport={"width": 900, "height": 700}, offline=True)
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 4 and all(widths)
    assert page.evaluate("document.documentElement.scrollWidth") <= 900
    assert page.locator("#methods").is_visible()
    assert complaints == []
    assert [url for url in requests if not url.startswith(("data:", "about:"))] == [address]
