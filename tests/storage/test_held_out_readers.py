"""A reader of the store gets no held-out test, nor its name, unless it asks."""

from support import echo_tests

from evalwright.storage import runs
from evalwright.storage.database import Database
from evalwright.storage.queries import definition_lists, variant_results
from evalwright.storage.queries.definition_lists import DefinitionFilter


async def test_readers_hide_held_out_tests_by_default(user):
    visible, hidden = echo_tests(2)
    await user.python_agent()
    await user.linked([visible, hidden | {"holdout": True}])
    ref = (await user.run())["run_id"]

    db = Database(user.root / ".evalwright" / "evalwright.db")
    try:
        async with db.read() as tx:
            run = await runs.get(tx, ref)
            by_default = await definition_lists.page(tx, DefinitionFilter("test"), limit=9, offset=0)
            asked_for = await definition_lists.page(tx, DefinitionFilter.all_tests(), limit=9, offset=0)
            results = await variant_results.load(tx, run, 0)
            named_results = await variant_results.load(tx, run, 0, holdout=True)
    finally:
        await db.close()

    assert [test.name for test in by_default] == ["t0"]
    assert [test.name for test in asked_for] == ["t0", "t1"]
    assert [row.name for row in results.values()] == ["t0", ""]
    assert [row.name for row in named_results.values()] == ["t0", "t1"]
