"""The HTML report, as text and in a browser."""

import base64
import io
import re
import shutil
from xml.etree import ElementTree

import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

import pymc_lupi as lupi
from pymc_lupi.api.result import Result
from pymc_lupi.reporting import page
from pymc_lupi.reporting.page import arviz_tables
from pymc_lupi.results.record import Estimate
from tests.reporting import records

MARKUP = "<b>$x^$</b> 体重"
LABELS = [MARKUP, *(f"a_very_long_name_of_a_laboratory_measurement_{n}" for n in range(99))]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """Reports by name. The comparison has 100 parameters with long names, and markup in one."""
    folder = tmp_path_factory.mktemp("reports")
    comparison = records.checked_comparison(
        labels=LABELS, target=MARKUP, privileged=("_".join(LABELS[1:4]),), warnings=(MARKUP,)
    )
    comparison.lupi["posterior/beta"].loc[{"feature": MARKUP}] += 3
    chosen = {
        "comparison": comparison,
        "unreliable": records.comparison("unreliable", **_not_finite()),
        "ranking": records.ranking(LABELS[:2]),
        "screening": records.screening(LABELS[:4]),
        "fit": records.fit(),
        "first look": records.first_look(),
    }
    return {name: lupi.report(Result(r), folder / f"{name}.html") for name, r in chosen.items()}


def _not_finite():
    """Changes that leave a comparison with numbers that are not finite."""
    always = records.fit(reliable=False, kl=Estimate(np.nan, np.nan))
    always.trace["posterior/beta"][0, 0, 0] = np.inf
    always.trace["log_likelihood/y"][0, 0, 0] = -np.inf
    return {
        "always": always,
        "delta_z": Estimate(20.0, np.inf),
        "d_t": Estimate(np.inf, np.nan),
        "margin": Estimate(-np.inf, np.nan),
        "certificates": None,
    }


def figure_texts(path):
    images = re.findall(r'base64,([^"]+)"', path.read_text(encoding="utf-8"))
    drawings = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
    return [text.text for drawing in drawings for text in drawing.findall(".//{*}text")]


def prose(path):
    return re.sub(r'base64,[^"]+', "", path.read_text(encoding="utf-8").partition("<body>")[2])


def test_the_parts_come_in_the_reader_s_order(reports):
    parts = ["Deploy the model", "Target", "Privileged</dt>", "<h2>Warnings", "<details"]
    parts += ["<h2>Gain", "<h2>Potential", "<h2>Transfer", "<h2>Certificates", "are independent."]
    parts += ["az.summary", "4242", "pymc 6.5.0"]
    places = [prose(reports["comparison"]).index(part) for part in parts]
    assert places == sorted(places)


def test_an_unreliable_result_says_so_at_the_top(reports):
    text = prose(reports["unreliable"])
    assert text.index("Unreliable:") < text.index("too uneven") < text.index("<h2>Potential")


@pytest.mark.parametrize("name", ["comparison", "ranking", "screening"])
def test_names_stay_text_in_the_page_and_in_its_figures(name, reports):
    assert "<b>" not in prose(reports[name])
    assert "&lt;b&gt;$x^$&lt;/b&gt; 体重" in prose(reports[name])
    assert any(MARKUP in text for text in figure_texts(reports[name]))


def test_no_privileged_row_is_in_the_report(reports):
    text = prose(reports["comparison"]) + " ".join(figure_texts(reports["comparison"]))
    assert "echo" not in text
    assert not [row for row in records.SECRET if f"{row:.0f}" in text]


def test_the_tables_are_arviz_s():
    record = records.comparison()
    baseline, *_, scores = (section.table for section in arviz_tables(record))
    draws = record.never.trace["posterior/beta"].sel(feature="mass").to_numpy()
    expected = [draws.mean(), draws.std(), *np.quantile(draws, [0.025, 0.975])]
    assert baseline.rows[1][0] == "beta[mass]"
    assert list(map(float, baseline.rows[1][1:5])) == pytest.approx(expected, abs=0.006)
    assert scores.rows[0][:2] == ("Baseline", f"{arviz_stats.loo(record.never.trace).elpd:.1f}")


def test_a_leave_one_out_table_of_some_rows_says_so(monkeypatch):
    monkeypatch.setattr(page, "_MOST_ROWS", 12)
    record = records.fit()
    [row] = arviz_tables(record)[-1].table.rows
    every_other = arviz_stats.loo(record.trace.isel(row=slice(None, None, 2)))
    assert row[:2] == ("Model (12 of 23 rows)", f"{every_other.elpd:.1f}")


def test_a_report_leaves_the_user_s_figures_and_style_alone(tmp_path):
    mine, before = plt.figure(), plt.get_fignums()
    with plt.rc_context({"text.usetex": True}):
        lupi.report(Result(records.screening()), tmp_path / "report.html")
        assert plt.rcParams["text.usetex"]
    assert plt.get_fignums() == before
    plt.close(mine)


def test_bad_arguments_are_explained(tmp_path):
    with pytest.raises(lupi.LupiError, match="Cannot report on dict"):
        lupi.report({}, tmp_path / "report.html")
    with pytest.raises(lupi.LupiError, match=r"run\.nc.*\.html"):
        lupi.report(Result(records.fit()), tmp_path / "run.nc")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome", "chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=program)
        yield chromium
        chromium.close()


@pytest.mark.parametrize(
    ("name", "figures"),
    [("comparison", 7), ("unreliable", 5), ("ranking", 2), ("screening", 1), ("fit", 2)],
)
def test_a_phone_draws_every_figure_offline_and_without_errors(name, figures, reports, browser):
    address, requests, complaints = reports[name].as_uri(), [], []
    with browser.new_context(viewport={"width": 360, "height": 740}, offline=True) as context:
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        assert page.locator("figure").count() == figures
        for figure in page.locator("figure").all():
            assert len(figure.locator("figcaption").inner_text()) > 80
            assert figure.locator("img").evaluate("image => image.naturalWidth") > 0
            pixels = np.array(Image.open(io.BytesIO(figure.locator("img").screenshot())))
            assert (pixels < 200).mean() > 0.01
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert complaints == []
