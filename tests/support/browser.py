"""Chromium, without a window or a network, driven through the DevTools protocol on a pair of pipes."""

import json
import os
import shutil
import subprocess

import pytest

from support.server import wait_until

FLAGS = ["--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--no-proxy-server", "--no-zygote"]
FLAGS += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


class Browser:
    def __init__(self, profile):
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        if not program:
            pytest.fail("there is no chromium: run scripts/packages test")
        # It reads from descriptor 3, and writes to 4.
        line = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *FLAGS]
        line += ["--remote-debugging-pipe", f"--user-data-dir={profile}", "about:blank"]
        self.process = subprocess.Popen(
            line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=os.environ | {"HOME": str(profile)}
        )
        self.events, self._unread, self._session = [], b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        self.process.stdin.close()
        self.process.wait(60)
        self.process.stdout.close()

    def call(self, method, **parameters):
        self.process.stdin.write(
            json.dumps({"id": 1, "method": method, "params": parameters} | self._session).encode() + b"\0"
        )
        while True:
            while b"\0" not in self._unread:
                more = self.process.stdout.read(1 << 16)
                assert more, "chromium has ended"
                self._unread += more
            text, _, self._unread = self._unread.partition(b"\0")
            message = json.loads(text)
            if "id" in message:
                assert "result" in message, message
                return message["result"]
            self.events.append(message)

    def evaluate(self, script):
        found = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def wait_to_see(self, selector):
        wait_until(lambda: self.evaluate(f"document.querySelector({json.dumps(selector)})?.checkVisibility()"))

    def open(self, url):
        self.events.clear()
        self.call("Page.navigate", url=url)
        wait_until(lambda: self.evaluate(f"location.href == '{url}/' && document.readyState == 'complete'"))

    def type(self, selector, text):
        self.wait_to_see(selector)
        self.evaluate(f"document.querySelector('{selector}').select()")
        self.evaluate(f"document.querySelector('{selector}').focus()")
        self.call("Input.insertText", text=text)

    def click(self, selector):
        self.wait_to_see(selector)
        self.evaluate(f"document.querySelector('{selector}').click()")

    def each(self, selector, expression="node.textContent"):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(node => {expression})")
