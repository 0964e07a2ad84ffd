"""What virtual GPUs add to a launch, how soon a share comes back, and how a card is split.

The library, the daemon and the processes are real. The driver is simulated: its calls cost less than a real
one's, and it changes between processes for nothing. The baseline is the same program without the library.
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from bench.measure import verdict
from tests.vgpu import splits
from tests.vgpu.rig import MS, Rig, measure

TARGET_NS, TARGET_MS, TARGET_POINTS = 1000, 100, 3
BATCH, BATCHES = 20_000, 25
WALL, THREAD, PROCESS = range(3)
WINDOW = 0.2  # a container has its share from the moment that opens this long a stretch in which it does
STEP = 0.001
WORKING = 1.2  # a share that has not come by its last window shows as inf
# The percentage that comes back, its neighbour's, and how the neighbour works.
RETURNS = (
    (20, 5, "kernels", 1),
    (5, 20, "kernels", 1),
    (50, 50, "kernels", 1),
    (20, 5, "kernels", 10),
    (20, 5, "phases", 5),
    (5, 20, "phases", 5),
)
AT_ONCE = 4  # splits; more would be measuring this machine's processors


def launch_costs(rig):
    """Batches alternate between the cases, so that a change in this machine's speed touches them all."""
    cards = [rig.machine.add() for _ in range(4)]
    rig.add(cards[2]).run()
    rig.add(cards[3]).run()("work", "kernels", MS)
    clients = [rig.unconfined(cards[0]).run(), *(rig.add(card).run() for card in cards[1:])]
    batches = [[client("time", BATCH) for client in clients] for _ in range(BATCHES)]
    rig.clear()

    def added(case, clock):
        return sorted(batch[case][clock] - batch[0][clock] for batch in batches)

    def shown(values):
        return f"{statistics.median(values):+6.0f} ns ({values[0]:+.0f} to {values[-1]:+.0f})"

    print(f"A launch, by the median of {BATCHES} batches of {BATCH:,}")
    print(f"  without the library        {statistics.median(batch[0][WALL] for batch in batches):6.0f} ns")
    for case, name in ((1, "alone on the card"), (2, "beside an idle neighbour")):
        met = verdict(statistics.median(added(case, WALL)) < TARGET_NS)
        print(f"  {name:26} {shown(added(case, WALL))}, target under {TARGET_NS:,} ns: {met}")
    print(f"  beside a busy neighbour    {shown(added(3, THREAD))} of the thread's processor time,")
    print(f"                             {shown(added(3, PROCESS))} with the library's own thread")


def delays(container, woke, percent):
    """Milliseconds until its first work runs, and until it has its share."""
    moments = [woke + index * STEP for index in range(round((WORKING - WINDOW) / STEP))]
    first = next((at for at in moments if container.busy(woke, at + STEP)), float("inf"))
    later = (at for at in moments if at >= first)
    share = next(
        (at for at in later if container.busy(at, at + WINDOW) >= percent - TARGET_POINTS), float("inf")
    )
    return [(at + STEP - woke) * 1000 for at in (first, share)]


def returns(rig, rounds):
    cases = []
    for own, other, how, kernel_ms in RETURNS:
        card = rig.machine.add()
        container, neighbour = rig.add(card, own), rig.add(card, other)
        neighbour.run()("work", how, kernel_ms * MS)
        lengths = f"{kernel_ms} ms" if how == "kernels" else f"{kernel_ms * 4} µs, then {kernel_ms} ms"
        name = f"{own} beside {other}, with kernels of {lengths}"
        cases.append((name, container, container.run(), 100 * own / (own + other), []))
    chance = random.Random(0)
    for _ in range(rounds):
        time.sleep(0.4 + chance.random() / 10)  # long enough for the idle share to be lent out
        woke = [client("work", "kernels", MS) for _, _, client, _, _ in cases]
        time.sleep(WORKING)
        for _, _, client, _, _ in cases:
            client("rest")
        for (_, container, _, percent, found), at in zip(cases, woke, strict=True):
            found.append(delays(container, at, percent))
    rig.clear()

    def shown(values):
        values = sorted(values)
        return (
            f"{statistics.median(values):3.0f}, {values[-(len(values) // 20) - 1]:3.0f}, {values[-1]:3.0f} ms"
        )

    print(f"Back from idle, {rounds} times: median, p95 and worst. Target under {TARGET_MS} ms.")
    for name, *_, found in cases:
        first, share = zip(*found, strict=True)
        met = verdict(max(share) < TARGET_MS)
        print(f"  {name:46} first work {shown(first)}; its share {shown(share)}: {met}")


def newcomer(rig):
    """A container that is made only after its neighbour has had the card to itself."""
    card = rig.machine.add()
    rig.add(card, 5).run()("work", "kernels", MS)
    time.sleep(0.5)
    container = rig.add(card, 20)
    woke = container.run()("work", "kernels", MS)
    found = [f"{measure([container], woke + second, 1)[0]:.0f}" for second in range(8)]
    print(f"A new 20 beside a 5 that was alone, second by second (80 is due): {', '.join(found)}")
    rig.clear()


def shares_of_wall_time(rig, table, seconds):
    running = splits.start(rig, table)
    ungated = {}
    for name, (_, loads) in table.items():
        card = rig.machine.add()
        ungated[name] = [rig.unconfined(card) for _ in loads]
    splits.set_to_work(ungated, table)
    start = time.monotonic() + 0.5
    for name, (_, loads) in table.items():
        found, wanted = measure(running[name], start, seconds), [load.gets for load in loads]
        met = verdict(all(abs(a - b) <= TARGET_POINTS for a, b in zip(found, wanted, strict=True)))
        columns = (found, wanted, measure(ungated[name], start, seconds))
        print(f"  {name:30}", *(f"{'/'.join(f'{one:.1f}' for one in column):18}" for column in columns), met)
    rig.clear()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40, help="of coming back from idle")
    parser.add_argument("--seconds", type=float, default=8, help="for which each split is watched")
    options = parser.parse_args()
    print("Virtual GPUs, on a simulated driver")
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        rig.start_daemon()
        launch_costs(rig)
        returns(rig, options.rounds)
        newcomer(rig)
        print(f"Percentages of {options.seconds:g} s of wall time. Target within {TARGET_POINTS} points.")
        print(f"  {'':30} {'measured':18} {'due':18} without the library")
        cases = list((splits.OF_THE_RULES | splits.OF_LAUNCHING).items())
        for index in range(0, len(cases), AT_ONCE):
            shares_of_wall_time(rig, dict(cases[index : index + AT_ONCE]), options.seconds)


if __name__ == "__main__":
    main()
