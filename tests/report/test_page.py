import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from mocl_dist.registry import Registry
from mocl_dist.report.formats import render_tables
from mocl_dist.report.html import render_page
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.runs.configs import traits_of
from tests.report.sweeps import ablation, crowd, full_sweep, manifest_of, simulate, tables_of

LAYOUT_FAULTS = Path(__file__).with_name("layout.js").read_text("utf-8")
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

    def visit(*sweeps, width=1200, link=""):
        path.write_text(render_page(sweeps), "utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri() + link)
        return page

    yield visit
    page.close()
    assert errors == []
    assert {url.partition("#")[0] for url in requests} == {path.as_uri()}


def long_names(count):
    return [f"a_task_with_a_long_name_{number}" for number in range(count)]


def long_variants():
    def longer(axes):
        return axes | {"data.train_per_class": f"{axes['data.train_per_class']}_rows_of_each_class"}

    return [
        NamedSweep(each.tables, each.manifest, each.name, longer(each.axes)) for each in ablation(routers=[])
    ]


def draw_visible_charts(page):
    plots = page.locator(".plot:visible").all()
    for plot in plots:
        plot.evaluate("plot => plot.scrollIntoView()")
        plot.locator(".role-mark path").first.wait_for(state="attached")
    return len(plots)


def resize(page, width):
    """Also waits for the frames in which the page fits its tables and redraws its charts."""
    page.set_viewport_size({"width": width, "height": 800})
    for _ in range(3):
        page.evaluate("new Promise(requestAnimationFrame)")


@pytest.mark.parametrize(("tasks", "width"), [(2, 1200), (12, 390)])
def test_charts_draw_when_they_are_reached_and_the_page_fits(open_report, tasks, width):
    page = open_report(
        full_sweep(long_names(tasks), 8, seeds=[0, 1], methods=["mocl", "per_task"]), width=width
    )
    assert draw_visible_charts(page) == 10
    assert page.locator(".plot svg").count() == 10
    page.locator("#tasks select").select_option(index=tasks - 1)
    assert draw_visible_charts(page) == 10
    assert page.locator(".plot svg").count() == 16
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_first_screen_holds_the_verdict_and_the_ranking_of_many_variants(open_report):
    page = open_report(*ablation(routers=[]))
    assert "mocl” leads the same with " in page.locator("main p").first.text_content()
    rows = page.locator("#ranking tbody tr:not(.more):visible")
    for width in (1200, 390):
        resize(page, width)
        box = rows.nth(4).locator("td").nth(2).bounding_box()  # a verdict
        assert box["y"] + box["height"] < 800 and box["x"] + box["width"] < width
    assert rows.count() == 8
    page.locator("#ranking").get_by_label("Show all 24").check()
    assert rows.count() == 24


@pytest.mark.parametrize(
    ("sweeps", "width"),
    [
        (lambda: [full_sweep(["agnews", "yahoo_answers", "新闻分类"], 6)], 320),
        pytest.param(lambda: [crowd()], 390, marks=pytest.mark.slow),
        pytest.param(lambda: [crowd()], 320, marks=pytest.mark.slow),
        pytest.param(long_variants, 320, marks=pytest.mark.slow),
    ],
)
def test_on_a_phone_nothing_overlaps_or_is_cut_off(open_report, sweeps, width):
    page = open_report(*sweeps(), width=width)
    draw_visible_charts(page)
    assert page.evaluate(LAYOUT_FAULTS) == []
    assert page.locator("#ranking thead").get_by_text("Verdict").is_visible()
    assert page.locator("#ranking thead th:not([data-rest]) span").evaluate_all(
        "names => names.every(name => name.getClientRects().length < 2)"
    )
    assert page.locator("#ranking .top a").evaluate("name => name.checkVisibility({opacityProperty: true})")
    page.add_style_tag(content="td small { margin-top: -1em } .moved { display: table-cell }")
    faults = " ".join(page.evaluate(LAYOUT_FAULTS))
    assert "overlaps" in faults and "is cut off" in faults  # so the check can tell


def test_on_a_desktop_long_headings_wrap_so_that_no_column_is_hidden(open_report):
    tasks = ["news", "related_questions", "related_articles", "unrelated_reviews", "unrelated_articles"]
    methods = ["mocl", "ewc", "lwf", "olora", "nlora", "migu", "replay"]  # each adds a column of winners
    facts = {"methods": {method: traits_of(Registry(), method) for method in methods}}
    fields = {"methods": methods, "routers": [], "params": {"module": "lora"}, "search": {"trials": 2}}
    manifest = manifest_of(tasks, facts=facts, **fields)
    page = open_report(NamedSweep(simulate(manifest, 2), manifest), width=1280)
    assert page.locator("#winners thead th").count() >= 14
    assert page.evaluate(LAYOUT_FAULTS) == []


def test_a_phone_shows_under_each_row_the_columns_that_do_not_fit(open_report):
    sweep = full_sweep("ab", 6, methods=["mocl", "per_task", "sequential"], routers=[])
    page = open_report(sweep)
    last = page.locator("#ranking tbody tr").last
    margin = last.locator("td").nth(4).text_content()
    resize(page, 320)
    assert last.text_content().count(f"± for 3 pairs {margin}") == 1 and last.is_visible()
    resize(page, 1200)
    assert page.locator("#ranking .more, #ranking .moved").count() == 0


def test_tables_and_charts_are_saved_as_the_command_writes_them(open_report):
    sweep = full_sweep(["=1+1", "新闻"], 6, methods=["mocl", "sequential"], routers=[], seeds=[0, 1])
    page = open_report(sweep, width=320, link="#search-history-新闻-mocl")
    page.emulate_media(color_scheme="dark")

    def saved(name, format):
        with page.expect_download() as download:
            page.locator(f"[id='{name}']").get_by_label(f"Save as {format}").click()
        return download.value.suggested_filename, Path(download.value.path()).read_text("utf-8")

    heat_map = "scores-after-each-task-mocl-given-order-1"
    assert saved("main", "LaTeX") == ("main.tex", render_tables([sweep], "latex", "main"))
    assert saved(heat_map, "CSV") == (f"{heat_map}.csv", render_tables([sweep], "csv", heat_map))
    assert ",'=1+1," in saved("forgetting-by-task", "CSV")[1]
    for name, label in (("gap", "sequential"), (heat_map, "新闻"), ("search-history-新闻-mocl", "winner")):
        file, svg = saved(name, "SVG")
        assert file == f"{name}.svg" and label in set(ElementTree.fromstring(svg).itertext())
        assert 'fill="white"' in svg and 'fill="#1c2430"' in svg  # dark on white, whatever the theme


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not on PATH")
def test_on_a4_no_table_is_cut_and_unvisited_charts_are_drawn(open_report):
    page = open_report(full_sweep(long_names(15), 6, seeds=[0, 1], methods=["mocl", "per_task"]))
    printed = subprocess.check_output(["pdftotext", "-", "-"], input=page.pdf(format="A4")).decode()
    assert printed.count("stored parameters") == 2  # the last chart's title, and its axis
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 less the margins
    too_wide = (
        "tables => tables.filter(each => each.offsetWidth > 688).map(each => each.closest('figure').id)"
    )
    assert page.locator("table").evaluate_all(too_wide) == []


def test_a_chosen_view_can_be_linked_to(open_report):
    sweep = full_sweep("ab", 6, methods=["mocl"])
    page = open_report(sweep)
    page.locator("#runs select").select_option(label="mocl, tuned, order 1")
    link = page.evaluate("location.hash")
    page.goto("about:blank")
    open_report(sweep, link=link)
    assert page.locator("#runs option:checked").text_content() == "mocl, tuned, order 1"
    assert page.locator("#composition-weights-mocl-tuned-order-1").is_visible()
    assert 0 <= page.locator("#runs").bounding_box()["y"] < 100


def test_the_dark_theme_reaches_the_charts(open_report):
    page = open_report(full_sweep("ab", 6))
    page.emulate_media(color_scheme="dark")
    label = page.locator("#gap .role-axis-label text").first
    assert label.evaluate("text => getComputedStyle(text).fill") == "rgb(228, 232, 238)"
    assert page.evaluate("getComputedStyle(document.documentElement).backgroundColor") == "rgb(20, 24, 30)"


def test_names_stay_text_on_the_page_and_in_charts(open_report):
    name = '</script><b>{{7*7}}</b>&lt;"\\'
    sweep = full_sweep([name, "b"], 6, description=name, methods=["mocl"])
    page = open_report(*(NamedSweep(sweep.tables, sweep.manifest, each) for each in ("other", name)))
    page.locator("#average-as-tasks-arrive .mark-symbol.role-mark path").last.hover()  # the one on top
    assert page.locator("#vg-tooltip-element").text_content().startswith(name)
    draw_visible_charts(page)
    assert page.locator("img, b").count() == 0
    assert page.locator(".description").text_content() == name
    assert name in page.locator("#ranking tbody th").all_text_contents()
    assert name in page.locator(".role-axis-label text").all_text_contents()


def test_a_sweep_without_results_opens(open_report):
    page = open_report(NamedSweep(tables_of(), manifest_of(search={}, facts={"state": "running"})))
    assert (
        page.get_by_role("status").text_content()
        == "This sweep has not finished. Missing: 2 of 2 final runs."
    )


def test_a_thousand_trials_stay_under_5_megabytes():
    page = render_page([full_sweep("abcd", trials=1000, strategy="joint", tuned=["mocl"])])
    assert "of 1,000 trials" in page
    assert len(page.encode()) < 5e6
