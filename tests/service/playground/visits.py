"""Uses the playground as a person would."""

import csv
import io

import numpy as np
from playwright.sync_api import expect

expect.set_options(timeout=60_000)

CHANNELS = tuple("xyz")
ODD_MODEL = "it's $(odd) <i>&#%41"
ODD_NAMES = ("<img src=x onerror=alert(1)>", '=1+1, "so"', "__proto__")

_PIXELS = """(canvas, points) => {
    const [whole, over] = [canvas, canvas.parentNode.querySelector(".u-over")]
        .map(one => one.getBoundingClientRect());
    const scale = canvas.width / whole.width;
    return points.map(([across, y]) => {
        const [left, top] = [over.left - whole.left + across * over.width, y - whole.top];
        return [...canvas.getContext("2d").getImageData(scale * left, scale * top, 1, 1).data];
    });
}"""
_DOT_COLOUR = """chip => {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.fillStyle = getComputedStyle(chip, "::before").backgroundColor;
    context.fillRect(0, 0, 1, 1);
    return [...context.getImageData(0, 0, 1, 1).data];
}"""


def gestures(length=200):
    """Calm, but for "left" on steps 40 up to 70 and "right" on steps 120 up to 160."""
    steps = np.random.default_rng(0).normal([0, 1, 0], 0.02, (length, 3)).round(4)
    steps[40:70, 0] += 2
    steps[120:160, 2] += 3
    return steps


def as_csv(sequences, channels=CHANNELS):
    """`sequences` has each one's steps under its id."""
    text = io.StringIO()
    rows = [[id_, *step] for id_, steps in sequences.items() for step in steps.tolist()]
    csv.writer(text).writerows([["id", *channels], *rows])
    return text.getvalue()


class Visit:
    def __init__(self, page, url, folder):
        self.page, self.folder, self.faults = page, folder, []
        page.set_default_timeout(60_000)
        page.on("pageerror", self.faults.append)
        page.on("console", self._note_message)
        page.on("request", lambda sent: sent.url.startswith(url) or self.faults.append(sent.url))
        page.goto(url)

    def _note_message(self, message):
        if message.type == "error" and not any(
            words in message.text for words in ("Failed to load resource", "WebSocket connection")
        ):
            self.faults.append(message.text)

    def __getitem__(self, id_):
        return self.page.locator(f"#{id_}")

    def answered(self):
        expect(self["evidence-note"]).to_be_visible()
        expect(self["evidence-note"]).to_contain_text("speaks for")
        expect(self["problem"]).to_be_empty()
        return self

    def choose(self, model):
        self["model"].select_option(model)
        return self.answered()

    def upload(self, content, name="data.csv"):
        (self.folder / name).write_text(content)
        self["file"].set_input_files(self.folder / name)
        expect(self["source"]).to_have_value(name)
        return self

    def click(self, name):
        self.page.get_by_text(name, exact=True).click()

    def enter_key(self, key):
        self["key"].fill(key)
        self["key"].press("Enter")

    def play_to_the_end(self, length):
        self["speed"].select_option("2000")
        self["play"].click()
        expect(self["progress"]).to_have_text(f"{length:,} of {length:,} steps")
        expect(self["play"]).to_have_text("Play")
        expect(self["problem"]).to_be_empty()

    def bars(self, id_):
        cells = self[id_].locator("li > :not(.track)").all_text_contents()
        figures = [float(text.replace("\N{MINUS SIGN}", "-").strip("%")) for text in cells[1::2]]
        return dict(zip(cells[::2], figures, strict=True))

    def copied(self, language):
        self.click(language)
        self["copy"].click()
        return self.page.evaluate("navigator.clipboard.readText()")

    def downloaded(self):
        with self.page.expect_download() as download:
            self["download"].click()
        return download.value.path().read_text()

    def pixels(self, plot, row, across, down):
        """RGBA at these shares of the plot's width, and this share of the named row's height."""
        box = self[plot].locator(".gutter > div").filter(has_text=row).bounding_box()
        points = [[float(share), box["y"] + down * box["height"]] for share in across]
        return np.array(self[plot].locator("canvas").evaluate(_PIXELS, points))

    def colour_of(self, label):
        return self["facts"].get_by_title(label, exact=True).evaluate(_DOT_COLOUR)
