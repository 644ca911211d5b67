"""One headless tab with a real mouse and keyboard: Chromium by Playwright, Firefox by WebDriver BiDi.

Playwright drives only its own build of Firefox, which a system package is not.
"""

import base64
import itertools
import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

_DISABLED = ("gpu", "quic", "background-networking", "component-update", "sync")
_BIDI_KEYS = {"Enter": "\ue007", "Escape": "\ue00c", "ArrowLeft": "\ue012", "ArrowUp": "\ue013"}
_BIDI_KEYS |= {"ArrowRight": "\ue014", "ArrowDown": "\ue015"}
_WAIT_SECONDS = 10


class Tab:
    """`problems` collects script errors, console messages and requests for anything but a file."""

    def each(self, selector, expression):
        """A JavaScript expression in `e`, for each element that matches."""
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def text(self, selector):
        return " ".join(self.texts(selector))

    def boxes(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def is_visible(self, selector):
        return any(box["width"] and box["height"] for box in self.boxes(selector))

    def click(self, selector, text=""):
        """Clicks near the top left corner of the first match that holds this text."""
        box = self.evaluate(f"""(e => {{
            if (e instanceof HTMLElement) e.scrollIntoView({{block: "nearest"}});
            return e.getBoundingClientRect().toJSON();
        }})([...document.querySelectorAll({json.dumps(selector)})]
            .find(e => e.textContent.includes({json.dumps(text)})))""")
        self.drag([(box["x"] + min(12, box["width"] / 2), box["y"] + min(8, box["height"] / 2))])

    def type(self, query):
        """Into the search box."""
        self.press("/")
        self.evaluate(f"document.execCommand('insertText', false, {json.dumps(query)})")

    def find(self, query):
        self.type(query)
        self.press("Enter")

    def settle(self):
        """Until the URL has caught up with the last move."""
        self.wait_until("!viewer.address.timer")

    def wait_until(self, condition):
        deadline = time.monotonic() + _WAIT_SECONDS
        while not self.evaluate(f"Boolean({condition})"):
            assert time.monotonic() < deadline, condition
            time.sleep(0.02)

    def back(self):
        before = self.evaluate("location.hash")
        self.evaluate("history.back()")
        self.wait_until(f"location.hash !== {json.dumps(before)}")


class ChromiumTab(Tab):
    def __init__(self, page):
        self._page, self.problems = page, []
        page.on("pageerror", self.problems.append)
        page.on("console", self.problems.append)
        page.on("request", lambda each: each.url.startswith("file:") or self.problems.append(each.url))

    def open(self, url):
        self._page.goto(url)

    def reload(self):
        self._page.reload()

    def resize(self, width, height):
        self._page.set_viewport_size({"width": width, "height": height})

    def set_scheme(self, scheme):
        self._page.emulate_media(color_scheme=scheme)

    def evaluate(self, expression):
        return self._page.evaluate(expression)

    def press(self, *keys):
        for key in keys:
            self._page.keyboard.press(key)

    def drag(self, points):
        mouse = self._page.mouse
        mouse.move(*points[0])
        mouse.down()
        for point in points[1:]:
            mouse.move(*point)
        mouse.up()

    def wheel(self, x, y, delta):
        self._page.mouse.move(x, y)
        self._page.mouse.wheel(0, delta)

    def screenshot(self):
        return self._page.screenshot()


class FirefoxTab(Tab):
    def __init__(self, socket):
        self._socket, self._ids, self.problems = socket, itertools.count(1), []
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.create", type="tab")["context"]
        self._send("session.subscribe", events=["log.entryAdded"], contexts=[self._context])

    def _send(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(timeout=60))).get("id") != number:
            self.problems.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def _perform(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self._send("input.performActions", context=self._context, actions=[source])

    def open(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def reload(self):
        self._send("browsingContext.reload", context=self._context, wait="complete")

    def resize(self, width, height):
        viewport = {"width": width, "height": height}
        self._send("browsingContext.setViewport", context=self._context, viewport=viewport)

    def set_scheme(self, scheme):
        if scheme != "light":
            pytest.skip("Firefox's WebDriver BiDi cannot change the colour scheme")

    def evaluate(self, expression):
        answer = self._send(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self._context},
            awaitPromise=False,
        )
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def press(self, *keys):
        values = [_BIDI_KEYS.get(key, key) for key in keys]
        self._perform("key", [{"type": kind, "value": v} for v in values for kind in ("keyDown", "keyUp")])

    def drag(self, points):
        first, *rest = ({"type": "pointerMove", "x": round(x), "y": round(y)} for x, y in points)
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self._perform("pointer", [first, down, *rest, up])
        self._send("input.releaseActions", context=self._context)  # or the next click would be a double one

    def wheel(self, x, y, delta):
        self._perform("wheel", [{"type": "scroll", "x": x, "y": y, "deltaX": 0, "deltaY": delta}])

    def screenshot(self):
        return base64.b64decode(
            self._send("browsingContext.captureScreenshot", context=self._context)["data"]
        )


@contextmanager
def chromium_tab(folder):
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in _DISABLED)]
    with api.sync_playwright() as playwright:
        yield ChromiumTab(playwright.chromium.launch(executable_path=program, args=flags).new_page())


@contextmanager
def firefox_tab(folder):
    """`folder` is for its profile. Under remote control, Firefox turns its updates and telemetry off."""
    client = pytest.importorskip("websockets.sync.client")
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("no firefox on PATH")
    command = [program, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
    log = folder / "firefox.log"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            deadline = time.monotonic() + 6 * _WAIT_SECONDS
            while not (address := re.search(r"listening on (ws://\S+)\n", log.read_text())):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            with client.connect(f"{address[1]}/session", max_size=None, proxy=None) as socket:
                yield FirefoxTab(socket)
        finally:
            process.terminate()
