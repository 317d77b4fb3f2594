"""Drives the console in Chromium, on the demo's incidents. A second argument is a folder for screenshots."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

BINARY, SHOTS = sys.argv[1], sys.argv[2:]
expect.set_options(timeout=30_000)


def loaded(page):
    """Waits until the script has put the page in place of the sign-in form, if it can."""
    expect(page.locator("html:not(.resuming) main")).to_be_visible()


def look(page, name):
    """Checks that the page fits a desk and a phone."""
    loaded(page)
    for size, width in [("phone", 375), ("desk", 1200)]:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{name} is too wide for a {size}"
        for folder in SHOTS:
            page.screenshot(path=f"{folder}/{name}-{size}.png", full_page=True)


def tab_to(page, text):
    loaded(page)
    for _ in range(60):
        page.keyboard.press("Tab")
        if text in page.evaluate("document.activeElement.closest('a')?.textContent ?? ''"):
            return
    raise AssertionError(f"the keyboard does not reach {text}")


def incidents(page, link):
    page.goto(link)
    expect(page.locator("#concerns")).to_contain_text("7 stalled")
    assert page.evaluate("location.search + location.hash") == ""
    look(page, "overview")
    tab_to(page, "See why")
    page.keyboard.press("Enter")
    rose = page.locator(".timeline g", has_text="epoch rose").locator("circle")
    stalled = page.locator(".timeline g", has_text="stalled").locator("circle").first
    expect(stalled).to_be_visible()
    assert any(circle.bounding_box()["x"] < stalled.bounding_box()["x"] for circle in rose.all())
    expect(page.locator("details[open] .decides")).to_have_count(1)
    look(page, "peer")

    page.get_by_role("link", name="Tasks").first.click()
    page.get_by_label("State").select_option("stalled")
    page.get_by_role("button", name="Find").click()
    expect(page.locator("#tasks tbody tr")).to_have_count(7)
    look(page, "tasks")
    for found_by in page.locator("#tasks tbody tr").first.locator("code").all_inner_texts():
        page.get_by_label("dispatch id").fill(found_by)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("#tasks tbody tr")).to_have_count(1)


def actions(page, watcher, folder):
    state = folder / re.search(r'state_dir = "(.*?)"', (folder / "org-b.toml").read_text())[1]
    page.goto(f"http://{(state / 'admin.address').read_text()}/ui")
    look(page, "sign-in")
    page.get_by_label("Admin token").fill((state / "admin.token").read_text().strip())
    page.keyboard.press("Enter")
    expect(page.locator(".map")).to_contain_text(re.compile("org-a.*extract.text.*org-c", re.DOTALL))
    watcher.goto(page.url)
    tab_to(watcher, "org-c")

    tab_to(page, "Pause")
    page.keyboard.press("Enter")
    page.get_by_label("Caller").select_option("org-a")
    page.get_by_role("button", name="Yes, pause").click()
    assert page.url.endswith("/pause") and page.get_by_label("Reason").evaluate("box => box.validity.valueMissing")
    reason = "<img src=x onerror=alert(1)>"
    page.get_by_label("Reason").fill(reason)
    look(page, "pause")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading")).to_have_text("Done")
    watcher.bring_to_front()
    expect(watcher.locator("#concerns")).to_contain_text(reason)
    assert "org-c" in watcher.evaluate("document.activeElement.closest('a').textContent")
    assert not watcher.locator("img").count()
    look(watcher, "chain")

    watcher.get_by_role("link", name="Resume").click()
    watcher.get_by_label("Reason").fill("over")
    watcher.keyboard.press("Enter")
    watcher.get_by_role("link", name="To the overview").click()
    expect(watcher.locator("#concerns")).not_to_contain_text("paused")


def sessions(browser, link):
    """The cookie opens nothing in another browser, and a copy of all that this one keeps dies with the session."""
    page = browser.new_page()
    page.goto(link)
    expect(page.locator("#concerns")).to_be_visible()
    home, kept = page.evaluate("location.href"), page.context.storage_state()
    page.goto(f"{home}tasks#key=another")
    expect(page.get_by_label("State")).to_be_visible()

    cookie_only = browser.new_page(storage_state={"cookies": kept["cookies"], "origins": []})
    cookie_only.goto(home)
    expect(cookie_only.get_by_label("Admin token")).to_be_focused()

    copy = browser.new_page(storage_state=kept)
    copy.goto(home)
    expect(copy.locator("#concerns")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Admin token")).to_be_visible()
    expect(copy.get_by_role("alert")).to_contain_text("no longer signed in")
    copy.goto(link)
    expect(copy.get_by_role("alert").last).to_contain_text("the link has expired")


def main(demo, browser):
    printed = ""
    while "To let" not in printed:
        line = demo.stdout.readline()
        assert line, printed
        printed += line
    context, complaints = browser.new_context(), []
    context.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or complaints.append(request.url))
    context.on("console", lambda note: "Content Security" in note.text and complaints.append(note.text))
    context.on("weberror", lambda error: complaints.append(str(error.error)))
    page, watcher = context.new_page(), context.new_page()
    link = re.search(r"http://\S+session=\S+", printed)[0]
    incidents(page, link)
    actions(page, watcher, Path(re.search(r"--config (\S+)/org-b.toml", printed)[1]))
    assert not complaints, complaints
    sessions(browser, link)
    demo.send_signal(signal.SIGINT)
    expect(watcher.get_by_role("alert")).to_contain_text("connection to epochgate is lost")
    look(watcher, "lost")


with sync_playwright() as playwright, subprocess.Popen([BINARY, "demo"], stdout=subprocess.PIPE, text=True) as process:
    try:
        main(process, playwright.chromium.launch(executable_path=shutil.which("chromium")))
    finally:
        process.kill()
