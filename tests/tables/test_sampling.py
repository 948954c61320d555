"""What is found out about how the rows were sampled, before anything is fitted."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pymc_lupi.errors import LupiError
from pymc_lupi.tables.all_rows import prepare_all
from pymc_lupi.tables.dataset import EVERYTHING, FIRST_SCORED, STACK_FOLDS, periods, spells
from pymc_lupi.tables.reading import read_table
from pymc_lupi.tables.resemblance import resemblance
from pymc_lupi.tables.sampling import with_sampling
from pymc_lupi.tables.table import assign_roles
from pymc_lupi.tables.values import read_dates
from tests.cases import default_cases as tables
from tests.cases import sampling_cases as cases

VISITS, PAST = tables.repeated_visits(), tables.daily_series()[0]
NAMED = VISITS.assign(patient=[f"P{number}" for number in VISITS["patient"]])
STUDY = tables.two_phase_sample()[0]
PANEL = pd.concat(
    PAST[:100].assign(
        shop_id=f"S{shop}",
        y=PAST["lab"][:100] + np.sin(shop**2) + np.cos(np.arange(100) ** 2 * shop) / 9,
    )
    for shop in range(1, 16)
)


def sampled(frame, **arguments):
    table = read_table(frame)
    roles = assign_roles(table, target="y", **{"privileged": "lab"} | arguments)
    return with_sampling(prepare_all(table, roles, "", None, ()), table, roles, weighted=True)


def share_kept_together(rows, truth):
    """Of the pairs of rows that belong together."""
    truth = np.asarray(truth)[rows.lines - 1]
    together = np.triu(truth[:, None] == truth, 1)
    return (rows.group_codes[:, None] == rows.group_codes)[together].mean()


@pytest.mark.parametrize(
    "frame",
    [
        NAMED.rename(columns={"patient": "patient_id"}),
        VISITS.drop(columns="patient"),
        VISITS[["lab", "y"]].assign(
            height=np.sin(VISITS["patient"] ** 2), pulse=np.arange(600) % 7
        ),
    ],
    ids=["an identifier", "near copies", "a constant feature"],
)
def test_visits_are_grouped_with_or_without_an_identifier(frame):
    rows = sampled(frame)
    assert share_kept_together(rows, VISITS["patient"]) > 0.97
    assert rows.group_codes.max() > 50
    assert sampled(frame, independent=True).groups is None


@pytest.mark.parametrize("frame", [VISITS, NAMED])
def test_a_label_that_the_model_would_use_is_asked_about(frame):
    with pytest.raises(LupiError, match=r"groups='patient'.*categorical="):
        sampled(frame)
    assert sampled(frame, groups="patient").units.count > 50
    assert sampled(frame, categorical="patient").groups is None


def test_a_column_with_few_levels_is_never_asked_about():
    rng = np.random.default_rng(0)
    site = rng.integers(12, size=100)
    frame = pd.DataFrame({"site": site, "lab": rng.normal(size=100)})
    frame["y"] = 3 * rng.normal(size=12)[site] + rng.normal(size=100)
    assert sampled(frame).groups is None


@pytest.mark.parametrize("seed", range(12))
def test_independent_rows_are_left_alone(seed):
    rows = sampled(cases.independent(seed))
    assert (rows.groups, rows.time, rows.weights) == (None, None, None)
    assert rows.record.sampling.no_certificate is None


@pytest.mark.parametrize("step", [1, 10])
def test_a_counter_that_predicts_the_target_is_asked_about(step):
    frame = tables.numbered_after_sorting().sample(frac=0.8, random_state=0)
    with pytest.raises(LupiError, match=r"'sample' looks like an identifier.*ignore="):
        sampled(frame.assign(sample=step * frame["sample"]))


def test_the_resemblance_is_one_way_analysis_of_variance():
    rng, labels = np.random.default_rng(0), np.arange(4000) // 8
    values = rng.normal(size=500)[labels] / 4 + rng.normal(size=4000)
    expected = stats.norm.isf(stats.f_oneway(*values.reshape(500, 8)).pvalue)
    assert resemblance(stats.zscore(values)[None], labels) == pytest.approx(expected, rel=0.15)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=60), st.integers(1, 8))
def test_spells_follow_time_and_none_is_empty(moments, count):
    time = np.sort(moments)
    found = spells(time, count)
    assert set(found) == set(range(min(count, len(set(moments)))))
    assert (np.diff(found) >= 0).all()
    assert not np.diff(found)[np.diff(time) == 0].any()


def test_nothing_later_trains_the_stack_that_scores_a_period():
    rows = sampled(PAST.sample(frac=1, random_state=0))
    splits = rows.folds(0)
    for subset in splits.subsets():
        assert rows.time[splits.mask(subset)].max() < rows.time[splits.scored(subset)].min()
    for fold in range(FIRST_SCORED, STACK_FOLDS):
        assert splits.predicting(EVERYTHING, fold) in splits.subsets()
    assert np.bincount(periods(rows.time[: rows.n])).tolist() == [16, 16, 16, 36, 36]


@pytest.mark.parametrize(
    "column",
    [
        {"date": pd.to_datetime(PAST["date"]).dt.strftime("%d.%m.%Y")},
        {"date": pd.to_datetime(PAST["date"]).dt.tz_localize("UTC")},
        {"date": pd.to_datetime(PAST["date"]).dt.strftime("%Y-%m")},
        {"date": pd.to_datetime(PAST["date"]).dt.strftime("%Y%m%d").astype(int)},
        {"date": 43831 + np.arange(600)},
        {"date": PAST["date"].str[2:]},
        {"week": pd.to_datetime(PAST["date"]).dt.strftime("%G-W%V")},
        {"day": np.arange(600)},
        {"timestamp": 1.6e9 + 86_400 * np.arange(600) + np.arange(600) % 7},
        {"year": 1970 + np.arange(600) / 12},
        {"month": pd.to_datetime(PAST["date"]).dt.strftime("%b %Y")},
        {"date": PAST["date"].astype("category")},
        {"date": PAST["date"].mask(PAST.index < 100, "").replace("2020-04-10", "2020-04-31")},
    ],
)
def test_dependence_is_found_along_a_date_however_it_is_written(column):
    rows = sampled(PAST.drop(columns="date").assign(**column))
    assert (np.diff(rows.time[np.argsort(rows.lines)]) >= 0).all()


def test_an_index_of_dates_is_tested_too():
    assert (
        sampled(PAST.set_index(pd.to_datetime(PAST["date"])).drop(columns="date")).time is not None
    )


def test_new_dates_are_read_in_the_order_that_they_show():
    cells = read_table({"date": ["11/01/2020", "13/01/2020"]})
    for usual in ("unambiguous", "month_first"):
        assert read_dates(cells, "date", usual)[0].tolist() == [18272, 18274]
    with pytest.raises(LupiError, match="ambiguous"):
        read_dates(cells.take(np.array([True, False])), "date")


def test_a_few_large_groups_of_one_size_are_asked_about():
    rng, who = np.random.default_rng(0), np.arange(600) // 30
    frame = pd.DataFrame({"age": rng.normal(size=600), "lab": rng.normal(size=600)})
    frame["y"] = rng.normal(size=20)[who] + rng.normal(size=600)
    frame["subject"] = [f"S{number}" for number in who]
    with pytest.raises(LupiError, match="groups='subject'"):
        sampled(frame)
    # Rows that are drawn one by one give levels of uneven sizes.
    assert (
        sampled(
            frame.sample(500, replace=True, random_state=0).assign(
                age=rng.normal(size=500), y=lambda f: f["y"] + rng.normal(size=500)
            )
        ).groups
        is None
    )


def test_the_censored_time_is_found_among_other_privileged_columns():
    frame = tables.censored_follow_up()
    frame["y"] *= 1 + (frame["lab"] < 2)
    expected = sampled(frame, event="died").weights
    found = sampled(
        frame.assign(stage=frame["age"] ** 2), privileged=["stage", "lab"], event="died"
    )
    np.testing.assert_allclose(found.weights, expected)


def test_a_birth_or_the_user_s_word_leaves_the_rows_unordered():
    assert sampled(PAST.rename(columns={"date": "birth_date"})).time is None
    assert sampled(PAST, independent=True).time is None


def test_a_panel_is_for_new_groups_or_for_later_rows():
    with pytest.raises(LupiError, match=r"time='date'.*groups='shop_id'"):
        sampled(PANEL)
    later, new = sampled(PANEL, time="date"), sampled(PANEL, groups="shop_id")
    assert (later.groups, new.time) == (None, None)
    assert new.record.sampling.no_certificate


def test_groups_that_follow_one_another_stay_whole_in_time():
    rows = sampled(PAST.assign(week=np.arange(600) // 7), groups="week", time="date")
    folds = pd.Series(rows.folds(0).folds[0])
    assert (folds.groupby(rows.group_codes).nunique() == 1).all()


def test_monthly_dates_show_which_part_is_the_day():
    for cells in (["01/02/2020", "01/03/2020", "01/04/2020"], ["2/1/2020", "3/1/2020", "4/1/2020"]):
        days = read_dates(read_table({"date": cells}), "date")[0]
        assert days.tolist() == [18293, 18322, 18353]


def test_estimated_chances_are_those_of_the_design():
    rows = sampled(STUDY, labelled="by_privileged", ignore="weight")
    known = STUDY["weight"].to_numpy()[rows.lines[: rows.n] - 1]
    assert np.abs(rows.weights - known / known.mean()).mean() < 0.1


def test_censoring_s_weights_are_kaplan_and_meier_s():
    frame = tables.censored_follow_up()
    rows = sampled(frame, event="died")
    censoring = stats.CensoredData.right_censored(frame["lab"], frame["died"] == 1)
    expected = 1 / stats.ecdf(censoring).sf.evaluate(frame.dropna()["lab"].clip(upper=5))
    np.testing.assert_allclose(rows.weights, expected / expected.mean(), rtol=0.01)


def test_rows_with_neither_target_nor_pi_still_show_selection():
    frame = tables.top_of_sorted_file_labelled()
    rows = sampled(frame.assign(lab=frame["lab"].where(frame["y"].notna())))
    assert rows.record.sampling.no_certificate


@pytest.mark.parametrize(
    ("frame", "arguments", "cause"),
    [
        (STUDY, {}, "labelled='by_privileged'.*weights="),
        (cases.two_phase(1).table, {}, "labelled='by_privileged'.*weights="),
        (STUDY, {"ignore": "weight"}, "labelled='by_privileged'.*weights="),
        (STUDY.assign(weight=-1), {"weights": "weight"}, "column 'weight'.*negative"),
        (STUDY, {"weights": "age", "features": "age"}, "two roles"),
        (STUDY, {"weights": STUDY["weight"]}, "weights= takes the name of one column"),
        (tables.censored_follow_up(), {}, "event='died'"),
        (tables.censored_follow_up().dropna(), {}, "event='died'"),
        (PAST.assign(date=PAST["date"].mask(PAST.index == 7)), {"time": "date"}, "Row 8.*missing"),
        (PAST.replace("2020-01-08", "soon"), {"time": "date"}, "Row 8.*'soon' is not a date"),
        (PAST.assign(date=np.arange(600) // 200), {"time": "date"}, "too few values"),
        (PAST.assign(date=PAST["date"].str[2:]), {"time": "date"}, "ambiguous"),
        (PAST.assign(date=["01/02/2020", "03/04/2020"] * 300), {"time": "date"}, "ambiguous"),
    ],
)
def test_a_question_names_its_cause_and_its_answer(frame, arguments, cause):
    with pytest.raises(LupiError, match=cause):
        sampled(frame, **arguments)
