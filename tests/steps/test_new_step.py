"""A remedy that the product does not have, made of one step and one proposer. Nothing else is changed for it."""

from dataclasses import dataclass

import pytest

import fbreplay
from fbreplay import Cause, Decision
from fbreplay.diagnosis.proposers import table
from fbreplay.diagnosis.proposers.case import Proposal
from fbreplay.journal import operations as op
from fbreplay.journal.operations import Row
from fbreplay.quarantine.retry import run_retry
from fbreplay.repair.api import run_plan
from fbreplay.steps.plan import OnEntries, RepairPlan, RunSettings
from fbreplay.steps.step import Handler, RepairStep, TryAgain
from lab.sql import PASSWORD
from shop import evidence, numbers, orphan, stick, strict_shop


@dataclass(frozen=True)
class MakeEmptyOrders(RepairStep):
    """Give an item whose order is missing an order with just that ID."""

    kind = "make_empty_orders"
    lossless = True

    def arguments(self):
        return ["--make-empty-orders"]

    def start(self, context):
        return EmptyOrders(context.takeover)


class EmptyOrders(Handler):
    def __init__(self, takeover):
        self.takeover = takeover

    def at_fault(self, row, fault):
        if not (fault.error and fault.error.is_foreign_key):
            return fault
        catalog = self.takeover.catalog
        id = catalog.table("ITEM").format_of(row.new).decode(row.new)["ORDER_ID"]
        nulls_then_id = (0b110).to_bytes(4, "little") + id.to_bytes(4, "little")
        image = nulls_then_id.ljust(catalog.table("ORDERS").formats[0].length, b"\0")
        refused = self.takeover.transaction.write_row(Row(op.INSERT, row.transaction, row.at, "ORDERS", b"", image))
        return refused or TryAgain([Decision("fetch", f"Made order {id}.", row.transaction)])


PLAN = RepairPlan().with_steps([MakeEmptyOrders()])


@pytest.fixture
def stuck(lab5):
    lab = strict_shop(lab5)
    number = orphan(lab, parent=812)
    stick(lab)
    return lab, number, fbreplay.find_replica(config=lab.config, password=PASSWORD)


def test_it_is_proposed_rehearsed_and_run(stuck, monkeypatch):
    lab, _, replica = stuck
    proposal = Proposal(fbreplay.StepKind.FETCH_PARENTS, "Make empty orders", lossless=True, steps=PLAN.steps)
    monkeypatch.setitem(table._LOSSLESS, Cause.MISSING_PARENT, lambda case: [proposal])
    before = evidence(lab)

    remedy = fbreplay.diagnose(replica).remedies[0]

    assert (remedy.command[:3], remedy.rehearsed) == (["fbreplay", "apply", "--make-empty-orders"], True)
    assert evidence(lab) == before

    result = run_plan(replica, PLAN, RunSettings())

    assert (result.outcome, result.decisions[0].reason) == ("applied", "Made order 812.")
    lab.assert_resumed()


def test_it_serves_a_retry_too(stuck):
    lab, number, replica = stuck
    fbreplay.skip(replica, [number])
    lab.assert_resumed(equal=False)
    plan = RepairPlan(work=OnEntries(archive=str(lab.archive)), steps=PLAN.steps)

    assert run_retry(replica, plan, RunSettings(dry_run=True)).outcome == "would_apply"
    assert numbers(lab, "SELECT ID FROM ORDERS") == []
    assert run_retry(replica, plan, RunSettings()).retried == [1]

    lab.assert_resumed()
