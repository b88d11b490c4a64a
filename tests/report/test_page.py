import shutil

import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright

from mocl_dist.report.html import render_html
from tests.report.sweeps import full_sweep, manifest_of, tables_of

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a report, and afterwards checks that it logged no error and fetched nothing."""
    page, errors, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    path = tmp_path / "report.html"

    def visit(tables, manifest, width=1200):
        path.write_text(render_html(tables, manifest), "utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert errors == []
    assert requests == [path.as_uri()]


def draw_visible_charts(page):
    plots = page.locator(".plot:visible").all()
    for plot in plots:
        plot.evaluate("plot => plot.scrollIntoView()")
        plot.locator(".trace path").first.wait_for(state="attached")
    return len(plots)


@pytest.mark.parametrize(("tasks", "width"), [(2, 1200), (12, 390)])
def test_charts_draw_when_they_are_reached_and_the_page_fits(open_report, tasks, width):
    page = open_report(*full_sweep([f"a_task_with_a_long_name_{n}" for n in range(tasks)]), width)
    assert draw_visible_charts(page) == 8
    assert page.locator(".js-plotly-plot").count() == 8
    page.locator("select").first.select_option(index=tasks - 1)
    assert draw_visible_charts(page) == 8
    assert page.locator(".js-plotly-plot").count() == 14
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_names_stay_text_on_the_page_and_in_charts(open_report):
    name = '</script><img src="x"><b>bold</b> &amp; {{7*7}}'
    tables, manifest = full_sweep([name, "b"], description=name, methods=["mocl"])
    importance = {"method": "mocl", "task": name, "parameter": name, "importance": 1.0}
    tables["importances"] = pa.Table.from_pylist([importance], tables["importances"].schema)
    page = open_report(tables, manifest)
    draw_visible_charts(page)
    assert page.locator("img, b").count() == 0
    assert page.locator("header p").first.text_content() == name
    assert page.locator("tbody th").first.text_content() == name
    assert name in page.locator(".ytick text").all_text_contents()


def test_a_sweep_without_results_opens(open_report):
    page = open_report(tables_of(), manifest_of(search={}, facts={"state": "running"}))
    assert (
        page.get_by_role("status").text_content()
        == "This sweep has not finished. Missing: 2 of 2 final runs."
    )


def test_a_thousand_trials_stay_under_15_megabytes():
    page = render_html(*full_sweep("abcd", trials=1000, strategy="joint"))
    assert "of 1,000 trials" in page
    assert len(page.encode()) < 15e6
