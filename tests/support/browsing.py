"""Runs `warifu console`, and visits it with real Chromium as a user would."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright
from requirements import unavailable
from servers import CORES, WARIFU

WAIT_MILLISECONDS = 120_000
WIDE = {"width": 1280, "height": 800}
NARROW = {"width": 375, "height": 700}

expect.set_options(timeout=WAIT_MILLISECONDS)


@contextmanager
def console_process(profile=None, ending=signal.SIGTERM, **environment):
    """Run the console, and yield its address."""
    command = [*WARIFU, *(["--profile", str(profile)] if profile else []), "console", "--no-browser"]
    # A test run under nohup would pass on that the signal is ignored.
    heed = partial(signal.signal, ending, signal.SIG_DFL)
    with subprocess.Popen(
        command, preexec_fn=heed, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            if CORES:
                os.sched_setaffinity(process.pid, CORES)
            yield process.stdout.readline().strip()
        finally:
            process.send_signal(ending)


@contextmanager
def chromium():
    """Run the Chromium that is on the PATH."""
    program = shutil.which("chromium") or unavailable("Install chromium.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


class Visitor:
    """One tab. With WARIFU_SCREENSHOTS set to a folder, it leaves there a picture of each page that it inspects."""

    def __init__(self, browser, address):
        self.address = address
        self.page = browser.new_page(viewport=WIDE)
        self.page.set_default_timeout(WAIT_MILLISECONDS)
        self.main = self.page.locator("main")
        self.faults = []
        """Errors of scripts, breaches of the content policy, dialogs, and requests to anywhere else."""
        self.page.on("pageerror", self.faults.append)
        self.page.on("dialog", self.faults.append)
        self.page.on("console", lambda line: "Content Security" in line.text and self.faults.append(line.text))
        self.page.on("request", lambda sent: sent.url.startswith(address) or self.faults.append(sent.url))

    def close(self):
        self.page.close()
        assert self.faults == []

    def enter(self):
        """Open the printed address, and wait for the first page."""
        self.page.goto(self.address)
        expect(self.page.locator("[data-await]")).to_have_count(0)

    def open(self, user, path=""):
        return self.page.goto(f"{self.address}as/{user}/{path}")

    def follow(self, link):
        with self.page.expect_navigation():
            self.main.get_by_role("link", name=link).first.click()

    def form(self, name):
        return self.page.locator(f"form[data-form='{name}']").first

    def fill(self, form, **values):
        """Fill in a form's fields by their names, and open the groups that they are in."""
        for name, value in values.items():
            inputs = self.form(form).locator(f"[name='{name}']:not([type=hidden])")
            inputs.last.evaluate("input => { const group = input.closest('details'); if (group) group.open = true }")
            if isinstance(value, list):
                for each in value:
                    inputs.and_(self.page.locator(f"[value='{each}']")).check()
            elif isinstance(value, bool):
                inputs.set_checked(value)
            elif isinstance(value, Path):
                inputs.last.set_input_files(value)
            elif inputs.evaluate("input => input.tagName") == "SELECT":
                inputs.select_option(value)
            else:
                inputs.fill(value)

    def send(self, form, button=None, **values):
        """Fill a form in, press its last button or the named one, and wait until its work has ended."""
        self.fill(form, **values)
        buttons = self.form(form).locator("button:not([type=button]):visible")
        with self.page.expect_navigation():
            (buttons.filter(has_text=button) if button else buttons).last.click()
        expect(self.page.locator("[data-await]")).to_have_count(0)
        self.page.wait_for_load_state()

    def sees(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text)

    def value(self, form, name):
        return self.form(form).locator(f"[name='{name}']").input_value()

    def fault_at(self, form, name):
        """Return the error that a field is marked with. That field must have the focus."""
        field = self.form(form).locator(f"[name='{name}']").last
        expect(field).to_have_attribute("aria-invalid", "true")
        expect(field).to_be_focused()
        return self.page.locator(f"[id='{field.get_attribute('aria-describedby').split()[-1]}']").inner_text()

    def download(self, label):
        with self.page.expect_download() as started:
            self.main.get_by_role("link", name=f"Download the {label}").click()
        return Path(started.value.path())

    def inspect(self, name):
        """Assert that the page is accessible, and that it fits a wide window and a narrow one."""
        self.page.wait_for_load_state()
        for window, size in (("narrow", NARROW), ("wide", WIDE)):
            self.page.set_viewport_size(size)
            if folder := os.environ.get("WARIFU_SCREENSHOTS"):
                self.page.screenshot(path=Path(folder) / f"{name}-{window}.png", full_page=True)
            assert self.page.evaluate("document.documentElement.scrollWidth") <= size["width"], f"{name} is too wide"
        found = Axe().run(self.page).response["violations"]
        assert [(each["id"], each["nodes"][0]["html"]) for each in found if each["impact"] != "minor"] == []
