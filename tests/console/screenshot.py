"""Remakes docs/console.png from `narrows demo --keep`: python -m tests.console.screenshot"""

import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import expect

from tests.console.chromium import chromium

PICTURE = Path(__file__).parents[2] / "docs" / "console.png"
DEMO = [sys.executable, "-m", "narrows", "demo", "--keep"]
# Until the sites have counted their latest rows, and reported them.
_REPORTED_S = 20


def main():
    with subprocess.Popen(DEMO, stderr=subprocess.PIPE, text=True) as demo:
        try:
            url = next(line for line in demo.stderr if "The console is at" in line).split()[-1]
            time.sleep(_REPORTED_S)
            with chromium() as browser:
                page = browser.new_page(viewport={"width": 1280, "height": 800})
                page.goto(url)
                expect(page.get_by_text("times fewer bytes")).to_be_visible(timeout=60_000)
                page.screenshot(path=PICTURE, full_page=True)
        finally:
            demo.terminate()


if __name__ == "__main__":
    main()
