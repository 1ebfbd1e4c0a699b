import re
import subprocess
import sys

from tests.support.paths import DIGITS, ROOT
from tests.support.server import Server

README = (ROOT / "README.md").read_text("utf-8")
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_python_example_and_the_curl_line_of_make_serve():
    [example] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    recipe = subprocess.run(["make", "--just-print", "serve"], cwd=ROOT, capture_output=True, text=True, check=True)
    [announce] = (line for line in recipe.stdout.splitlines() if "curl" in line)
    with Server(DIGITS, "--model_name=digits") as server:
        script = example.replace("localhost:8500", server.grpc_address)
        printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
        curl = subprocess.check_output(["sh", "-c", announce], cwd=ROOT, text=True).strip()
        command = f"{curl.replace('http://127.0.0.1:8501', server.url)} --noproxy '*'"
        logits = list(map(float, re.findall(r"-?\d+\.\d+", subprocess.check_output(["sh", "-c", command], text=True))))
    assert printed == "(1, 10)\n(1, 10)\n"
    assert logits.index(max(logits)) == 7


def test_every_link_in_the_manual_leads_to_a_file():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):#]+)[#)]", page.read_text("utf-8"))]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_anchor_in_the_manual_is_a_heading():
    links = [
        (page.parent / (file or page.name), anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([^):#]*)#([^)]+)\)", page.read_text("utf-8"))
    ]
    assert links
    assert [(target.name, anchor) for target, anchor in links if anchor not in anchors(target)] == []
