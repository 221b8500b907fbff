import shutil

import pytest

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


SMALLEST_TEXT = """Math.min(...[...document.images].map(image =>
    image.clientWidth / image.naturalWidth * 8 * 96 / 72))"""


def opened(browser, path, folder, width):
    """A copy of the page with nothing beside it, and the faults that loading it gives."""
    address = shutil.copy(path, folder / "alone.html").as_uri()
    page, faults = browser.new_page(viewport={"width": width, "height": 700}, offline=True), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    own = ("data:", "about:", address)
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    page.goto(address)
    return page, faults


@pytest.mark.parametrize("width", [1366, 683, 390])
@pytest.mark.parametrize("kind", ["participant", "group", "contrast"])
def test_a_page_opens_alone_and_can_be_read(
    browser, main_report, drug_report, tmp_path, kind, width
):
    path = {"group": main_report.path, "contrast": drug_report.path}.get(kind)
    path = path or drug_report.path.parents[1] / "sub-01.html"
    page, faults = opened(browser, path, tmp_path, width)
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 4 and all(widths)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(SMALLEST_TEXT) >= 9.5
    assert page.locator("#methods").is_visible()
    assert faults == []


def test_the_viewer_follows_a_click(browser, main_report, tmp_path):
    page, faults = opened(browser, main_report.path, tmp_path, 1366)
    canvas = page.frame_locator("iframe").locator("canvas")
    before = canvas.evaluate("canvas => canvas.toDataURL()")
    canvas.click(position={"x": 90, "y": 120})
    assert canvas.evaluate("canvas => canvas.toDataURL()") != before
    assert faults == []
