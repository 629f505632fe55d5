"""Headless Chromium for the pages' tests, and text that would run if a page took it for HTML."""

import contextlib
import io
import shutil

import pytest

from support import REPO

HOSTILE = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1><!--"
_AXE = REPO / "scripts/js/node_modules/axe-core/axe.min.js"
# Only a failing test waits this long, so it can allow for a busy machine.
_PATIENCE_MS = 120_000
# The rules whose results depend on the theme.
_COLOUR_RULES = ["color-contrast", "link-in-text-block"]
_RUN_AXE = """async rules => {
  const { passes, violations } = await axe.run({ resultTypes: ["violations"], preload: false, ...rules });
  return { passes: passes.length, violations };
}"""
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.asynccontextmanager
async def browser_page():
    """The test fails if a script throws, or if the page breaks its own content security policy."""
    from playwright.async_api import async_playwright, expect

    if not (program := shutil.which("chromium")):
        pytest.skip("install Chromium, so that chromium is on PATH")
    expect.set_options(timeout=_PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            page, problems = await browser.new_page(viewport={"width": 1280, "height": 900}), []
            page.context.set_default_timeout(_PATIENCE_MS)
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.on("console", lambda line: "Content Security" in line.text and problems.append(line.text))
            yield page
            assert problems == []
        finally:
            await browser.close()


async def assert_inert(page):
    assert await page.evaluate("window.ran") is None
    assert await page.locator("img").count() == 0


async def assert_fits_a_phone(page):
    await page.set_viewport_size({"width": 380, "height": 800})
    assert await page.evaluate("document.documentElement.scrollWidth") <= 380


async def printed_pages(page):
    """The text of each sheet of A4 that the page prints on."""
    from pypdf import PdfReader

    printed = PdfReader(io.BytesIO(await page.pdf(format="A4")))
    return [sheet.extract_text() for sheet in printed.pages]


async def assert_accessible(page):
    """axe-core finds no serious or critical violation on the page as it stands, in light colours or in dark."""
    if not _AXE.exists():
        pytest.skip("run `make lint-js`, which installs axe-core")
    # The page's policy allows no script element, but does not bind the debugger.
    if not await page.evaluate("Boolean(window.axe)"):
        await page.evaluate(f"() => {{ {_AXE.read_text()} }}")
    chosen = await page.evaluate("document.documentElement.dataset.theme ?? ''")
    set_theme = "theme => { document.documentElement.dataset.theme = theme }"
    found = []
    for theme, rules in (("light", {}), ("dark", {"runOnly": _COLOUR_RULES})):
        await page.evaluate(set_theme, theme)
        results = await page.evaluate(_RUN_AXE, rules)
        assert results["passes"], "axe-core checked nothing"
        serious = [rule for rule in results["violations"] if rule["impact"] in ("serious", "critical")]
        found += [
            (theme, rule["id"], node["html"], node["failureSummary"]) for rule in serious for node in rule["nodes"]
        ]
    await page.evaluate(set_theme, chosen)
    assert found == [], "\n".join(map(str, found[:10]))
