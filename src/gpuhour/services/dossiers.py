"""Reading what the proposal rules need to know of a cluster."""

from dataclasses import replace

from gpuhour.diagnosis import held
from gpuhour.diagnosis.case import Case
from gpuhour.ledger.footprints import read_footprints
from gpuhour.ledger.holdings import read_holdings
from gpuhour.ledger.node_prices import with_node_prices
from gpuhour.ledger.records import Records
from gpuhour.ledger.terms import read_terms
from gpuhour.proposals.dossier import Dossier, gather_work
from gpuhour.proposals.pools import read_pools
from gpuhour.services.explaining import read_case


def read_dossier(records: Records) -> Dossier:
    case = read_case(records)
    case = replace(case, history=with_node_prices(case.history, records))
    work = gather_work(case.state, case.history)
    return Dossier(
        case=case,
        currency=records.currency,
        rates=records.rates,
        pools=read_pools(case, read_terms(records, case.history)),
        work=work,
        footprints=read_footprints(records, {name: one.pods for name, one in work.items()}, case.history),
        find_starved=lambda: _starved(case, records),
    )


def _starved(case: Case, records: Records) -> list[str]:
    _, findings = held.divide_held(case, read_holdings(records, with_totals=False))
    return [name for one in findings if one.kind == "starved" for name in one.subjects]
