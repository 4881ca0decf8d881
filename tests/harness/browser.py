"""Headless Chromium."""

import os
import shutil
from pathlib import Path
from typing import Any

from selenium.webdriver.chrome.options import Options
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.chrome.webdriver import WebDriver

QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]


def open_browser(profile: Path) -> Any:
    options = Options()
    flags = ["--headless", "--no-first-run", f"--user-data-dir={profile}", *(f"--disable-{it}" for it in QUIET)]
    for flag in flags + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    options.binary_location = shutil.which("chromium") or ""
    # With no path, Selenium would download a driver.
    return WebDriver(options, Service(shutil.which("chromedriver") or "chromedriver"))
