from gpuhour.render.reconciliation import reconciliation_dict
from gpuhour.services.context import open_context
from gpuhour.services.reconciling import reconcile
from gpuhour.services.reporting import Request
from tests.bills.builders import SCALE_SET, write_csv, write_jsonl
from tests.builders import node


def bill(books, rows):
    write, suffix = (write_jsonl, ".json") if "sku" in rows[0] else (write_csv, ".csv")
    return books.load(write(books.file("", suffix), rows))


def member(number, **options):
    return node(f"vmss{number}", 1, provider_id=f"azure://{SCALE_SET}/virtualMachines/{number}", **options)


def costs(books, by, **options):
    return {key: row.cost for key, row in books.rows(by, **options).items()}


def reconciled(books):
    return reconciliation_dict(reconcile(open_context(str(books.data)), Request()))
