import shutil
from dataclasses import replace
from xml.etree import ElementTree

from benchmarks import report, results
from benchmarks.results import ROOT, Result
from benchmarks.rig import Options, open_rig
from benchmarks.workloads import WORKLOADS


def test_a_tiny_workload_runs_and_counts_its_vendor_calls():
    with open_rig(Options(scale=0.001, peers=False)) as rig:
        figures = WORKLOADS["7"].run(rig)["syncward"]
    assert (figures["calls_shopify"], figures["calls_brevo"]) == (1, 0)


def test_the_page_shows_the_newest_full_size_result(tmp_path):
    def result(day, seconds):
        sample = {"syncward": {"seconds": seconds}, "dlt": {"seconds": 12}}
        return Result("1", [sample], 1, False, f"2030-01-0{day}", 1, "abc", "a machine", {"dlt": "1.0"})

    saved = [
        result(2, 8),
        result(1, 2),
        replace(result(3, 1), scale=0.1),
        replace(result(4, 1), profiled=True),
    ]
    paths = [tmp_path / f"{n}.json" for n in range(len(saved))]
    for path, each in zip(paths, saved, strict=True):
        results.save(path, [each])
    shutil.copy(ROOT / "docs" / "performance.md", tmp_path)

    report.render(list(results.merge(paths).values()), tmp_path)

    assert "| Speed against dlt | 1.5x | at least 4x | no |" in (tmp_path / "performance.md").read_text()
    assert {"8 s", "12 s"} <= set(ElementTree.parse(tmp_path / report.CHART).getroot().itertext())
