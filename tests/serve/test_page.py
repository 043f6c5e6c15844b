"""The page, in a real browser."""

from contextlib import closing
from pathlib import Path

import pytest

from support import tiny, towers
from support.answers import replying
from support.browser import Browser
from support.chat import CHATML
from support.models import converted, quantized
from support.server import COMPLETIONS, LONG_CONTEXT, Server, asking, talking, text_of, wait_until

pytestmark = pytest.mark.real

HTML = '<img src=x onerror="document.title=1"><script>document.title=2</script> &amp; 🙂'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("browser"))) as browser:
        yield browser


def ask(browser, text, length=12):
    browser.type("#prompt", text)
    browser.type("#length", str(length))
    browser.click("#send")


def replies(browser):
    browser.wait_to_see("#send")
    return browser.each("section:not([hidden]) .reply")


def test_two_models_side_by_side(browser):
    source = converted(talking())
    with Server(source, quantized(source, "Q4_0")) as server:
        browser.open(server.url)
        ask(browser, "Why?", 30)
        shown = replies(browser)
        assert browser.each("select", "node.value") == ["out", "model"]
        columns = [("#file", "out", "model", "kld"), ("#reference", "model", "out", "reverse_kld")]
        for text, (column, own, other, figure) in zip(shown, columns, strict=True):
            choice = server.choice(asking("Why?", model=own, compare_with=other, max_tokens=30))
            assert text == text_of(choice)
            spans = browser.each(f"{column} span", "[+node.dataset.kld, getComputedStyle(node).backgroundColor]")
            assert len(spans) > 15 and {kld for kld, _ in spans} <= {entry[figure] for entry in choice["comparison"]}
            strengths = [float(colour.rstrip(")").split(",")[3]) for _, colour in sorted(spans)]
            assert strengths == sorted(strengths) and strengths[0] < strengths[-1]
            assert browser.each(f"{column} .summary")[0].startswith("30 tokens (cut short), mean KLD 0.")
    urls = [event["params"]["request"]["url"] for event in browser.events if event["method"].endswith("WillBeSent")]
    assert len(urls) > 5 and all(url.startswith((server.url, "data:")) for url in urls)
    assert [event for event in browser.events if event["method"] in ("Log.entryAdded", "Runtime.exceptionThrown")] == []


@pytest.mark.parametrize("count", [1, 2])
def test_html_stays_text(browser, count):
    """In a reply, in a model's name, and in an error."""
    with Server(*[replying(HTML, name="<i>name")] * count) as server:
        browser.open(server.url)
        ask(browser, HTML + "?", 200)
        assert replies(browser) == [HTML + "<|im_end|>" * (count - 1)] * count
        assert browser.each("option")[0].startswith("<i>name")
        assert browser.each("main :is(img, script, i)") == [] and browser.each("title") == ["gguf-serve"]
    with Server(*[talking(template="{{ raise_exception(messages[0].content) }}").save()] * count) as server:
        browser.open(server.url)
        ask(browser, HTML)
        assert replies(browser) == [""] * count and browser.each(".failed")[0].endswith(HTML)
        assert browser.each("main :is(img, script)") == []


def test_a_key_and_models_that_cannot_be_compared(browser):
    Path("keys").write_text("secret")
    bases = [tiny.llama(**tiny.SMALL, vocab_size=size).save(f"m{size}") for size in (640, 600)]
    with Server(*bases, "--api-key-file", "keys") as server:
        browser.open(server.url)
        browser.type("#key", "secret")
        browser.click("#login button")
        ask(browser, "Once")
        requests = [
            {"model": model, "prompt": "Once", "temperature": 0, "max_tokens": 12} for model in ("m600", "m640")
        ]
        wanted = [
            server.call(COMPLETIONS, request, {"X-Api-Key": "secret"})["choices"][0]["text"] for request in requests
        ]
        assert replies(browser) == wanted and "different vocabularies" in browser.each("#notice")[0]


def test_both_stream_until_they_are_stopped(browser):
    with Server(*[talking().save()] * 2, *LONG_CONTEXT) as server:
        browser.open(server.url)
        ask(browser, "Go on", 1_000_000)
        browser.wait_to_see("#file .reply span")
        browser.wait_to_see("#reference .reply span")
        browser.click("#stop")
        wait_until(lambda: not server.metric("requests_active"))
        assert replies(browser) and all(text.endswith("(stopped)") for text in browser.each(".summary"))


def test_a_picture(browser):
    checkpoint = towers.checkpoint("idefics3")
    checkpoint.tokenizer_config["chat_template"] = CHATML
    with Server(checkpoint.save()) as server:
        browser.open(server.url)
        browser.wait_to_see("#picture")
        field = browser.call("Runtime.evaluate", expression="document.querySelector('#picture')")["result"]
        browser.call(
            "DOM.setFileInputFiles", files=[str(Path(towers.picture(30, 30)).resolve())], objectId=field["objectId"]
        )
        ask(browser, "What is it?")
        assert replies(browser) != [text_of(server.choice(asking("What is it?")))] and not browser.each(".failed")
