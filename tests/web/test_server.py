import signal
import subprocess
import sys
from urllib.request import urlopen

import pytest
from selectolax.lexbor import LexborHTMLParser
from web import samples

NORMA = [sys.executable, "-m", "norma"]


async def status(visitor, url, method="GET", **headers):
    async with visitor.http.request(method, url, headers=headers, allow_redirects=False) as got:
        return got.status


async def test_nothing_is_served_without_the_token(visitor):
    for path in ("/", "//", "/wrong/", "/é/spend", "/static/live.js", "/x/export?id=a"):
        assert await status(visitor, visitor.origin + path) == 403
    assert await status(visitor, visitor.site.url) == 200
    assert await status(visitor, visitor.site.url[:-1]) == 302
    assert await status(visitor, visitor.site.url + "static/..%2Fserver.py") == 404


async def test_the_address_given_to_the_browser_works_once(visitor):
    once = visitor.site.once
    async with visitor.http.get(once) as got:
        assert str(got.url) == visitor.site.url
    assert await status(visitor, once) == 403
    assert await status(visitor, visitor.origin + "//") == 403


async def test_other_hosts_and_origins_are_refused(visitor):
    url = visitor.site.url
    assert await status(visitor, url, Host="localhost:9000") == 200
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:80"):
        assert await status(visitor, url, Host=host) == 403
    for origin in ("http://other.test", "http://127.0.0.1:1", "null"):
        assert await status(visitor, url, Origin=origin) == 403
        assert await status(visitor, url + "evaluate", "POST", Origin=origin) == 403
    assert await status(visitor, url + "answer", "POST") == 403


async def test_every_answer_carries_the_policy(visitor):
    for url in (visitor.site.url, visitor.site.url + "nowhere", visitor.origin):
        async with visitor.http.get(url) as got:
            policy = got.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


@pytest.mark.parametrize(
    ("path", "said"),
    [("session?id=gone", "no session 'gone'"), ("spend?days=-1", "days takes a whole number")],
)
async def test_a_bad_address_is_explained(visitor, path, said):
    assert said in (await visitor.open(path, status=400)).text()


async def test_each_page_of_an_empty_journal_says_so_and_makes_nothing(visitor, root):
    for path in ("", "approvals", "spend", "jobs", "cycles"):
        assert (await visitor.open(path)).css_first(".empty")
    assert not any(root.iterdir())


def assert_inert(page):
    assert "<script>window.hit=1</script>" in page.body.text()
    assert not page.body.css("script, img, textarea, [onerror], [style], [href^=javascript]")
    assert "\u202e" not in page.html


async def test_markup_from_a_model_a_tool_or_a_user_stays_text(visitor, file, root):
    id = await samples.hostile(file, root)
    for path in ("", "approvals", "spend"):
        assert_inert(await visitor.open(path))
    assert_inert(await visitor.open(q="<script>"))
    for path in ("session", "export"):
        assert_inert(await visitor.open(path, id=id))
    for n in range(6):
        assert_inert(await visitor.open("step", id=id, n=n))
    assert_inert(await visitor.open("session", 400, id=id + "x"))


async def test_an_export_is_one_whole_file_with_no_script(file, root, tmp_path):
    await samples.fixed(file, root)
    await samples.long(file, root, 80)
    out = tmp_path / "out.html"
    command = ["sessions", "export", "rounding", "long", "--html", "-o", out, "--journal", file]
    subprocess.run([*NORMA, *command], check=True, cwd=root)
    page = LexborHTMLParser(out.read_text())
    assert not page.css("script, link, [src], [href], form")
    for text in ("You fix bugs.", "Only total uses it.", "due.quantize", "Page 1.", "Page 80."):
        assert text in page.text()
    assert out.stat().st_mode & 0o777 == 0o600


async def test_the_command_serves_until_interrupted_and_names_a_port_in_use(visitor, root):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": root}
    taken = subprocess.run([*NORMA, "ui", "--port", str(visitor.site.port)], **pipes)
    assert taken.returncode == 2 and "cannot listen on port" in taken.stderr
    with subprocess.Popen([*NORMA, "ui"], **pipes) as server:
        try:
            with urlopen(server.stdout.readline().strip()) as got:
                assert b"No sessions yet" in got.read()
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.stderr.read()
    assert server.returncode == 130
