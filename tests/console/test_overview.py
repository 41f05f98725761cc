from playwright.async_api import expect

_SYNCS = """
INSERT INTO syncs (workspace_id, name, rule, state, pause_reason, version, last_success_at)
SELECT workspace_id, 'Copy ' || n, rule, CASE WHEN n = 777 THEN 'paused' ELSE 'active' END,
    CASE WHEN n = 777 THEN 'failures' END, 1, clock()
FROM syncs, generate_series(1, 999) AS n
"""
_RUNS = """
INSERT INTO runs (workspace_id, sync_id, version, kind, status, due_at, finished_at, tally)
SELECT workspace_id, id, 1, 'manual', 'succeeded', clock(), clock(),
    jsonb_build_object('counts', jsonb_build_object('delivered', n % 4))
FROM syncs, generate_series(1, $1::int) AS n
"""
_OVERFLOWING_TILES = """[...document.querySelectorAll(".tile")]
    .filter((tile) => tile.scrollWidth > tile.clientWidth).map((tile) => tile.textContent)"""


async def thousand_syncs(stack, runs_each):
    await stack.published()
    await stack.rt.db.pool.execute(_SYNCS)
    await stack.rt.db.pool.execute(_RUNS, runs_each)


async def test_a_thousand_syncs_take_four_requests_and_the_worst_is_first(console, stack):
    await thousand_syncs(stack, runs_each=2)
    page, calls = console.page, []
    page.on("request", lambda request: "/v1/" in request.url and calls.append(request.url))
    await console.sign_in()
    rows = page.locator("tbody tr")
    await expect(rows).to_have_count(50)
    assert len(set(calls)) == 4
    await console.sees("1 of 1,000 syncs needs attention")
    await expect(rows.first).to_contain_text("Copy 777")

    await console.press("Show more")
    await expect(rows).to_have_count(100)
    await console.button("1 Broken").press("Enter")
    await expect(rows).to_have_count(1)
    await expect(console.button("1 Broken")).to_be_focused()
    await console.press("1 Broken")

    await console.field("Find by name").fill("copy 7")
    await console.sees("1 of 111 matching syncs needs attention")
    await expect(rows.first).to_contain_text("Copy 777")
    await console.press("Show more")
    await expect(rows).to_have_count(111)
    await console.press("1 Broken")
    await expect(rows).to_have_count(1)
    await console.press("Copy 777")
    await console.status_is("Broken")
    await page.go_back()
    await expect(rows.get_by_role("link")).to_have_text(["Copy 777"])
    await expect(console.field("Find by name")).to_have_value("copy 7")

    await page.evaluate("document.documentElement.style.fontSize = '200%'")
    assert await page.evaluate(_OVERFLOWING_TILES) == []
    await console.press("1 Broken")
    await console.field("Find by name").fill("copy 123")
    await expect(rows.get_by_role("link")).to_have_text(["Copy 123"])

    await page.context.set_offline(True)
    await console.field("Find by name").clear()
    await console.sees("This page may be out of date")
    await expect(rows).to_have_count(1)
